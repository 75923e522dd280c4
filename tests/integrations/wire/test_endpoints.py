"""Every request that an installed SDK can make is known to be paid or free."""

import pathlib
import re

import pytest

from cortex_telemetry.integrations.wire import endpoints
from tests.support import subjects
from tests.support.clients import acme_client
from tests.support.providers import Reply

STAINLESS = r'self\._(post|put|patch|get|delete)\(\s*(?:path_template\(\s*)?f?"([^"]+)"'
LISTING = r'self\._get_api_list\(\s*(?:path_template\(\s*)?f?"([^"]+)"(?:(?!\bdef ).)*?method="(\w+)"'


def sources(package, pattern):
    folder = pathlib.Path(subjects.package(package).__file__).parent
    return [path.read_text(encoding="utf-8") for path in folder.glob(pattern)]


def requests_of(package):
    """The method and path of each resource method, read from its source."""
    if package != "google.genai":
        for source in sources(package, "resources/**/*.py"):
            assert len(re.findall(STAINLESS, source)) >= source.count("self._post(")
            yield from re.findall(STAINLESS, source)
            yield from ((method, path) for path, method in re.findall(LISTING, source, re.S))
        return
    for source in sources(package, "_gaos/*.py"):
        yield from re.findall(r'method="(\w+)",\s*path="([^"]+)"', source.replace("{api_version}", "v1beta"))
    for source in sources(package, "*.py"):
        for function in source.split(" def "):
            method = re.search(r"_api_client\.(?:async_)?request(?:_streamed)?\(\s*'(\w+)'", function)
            for path in re.findall(r"path = \(?\s*'([^']+)'", function) if method else ():
                # A bare name is that of the resource that the module is for.
                if not re.fullmatch(r"\{\w+\}", path):
                    yield method[1], "/v1beta/" + re.sub(r"\{+api_version\}+", "v1beta", path)


@pytest.mark.parametrize("package", ["openai", "anthropic", "google.genai"])
def test_each_resource_method_is_in_a_list(package):
    requests = {
        (method.upper(), re.sub(r"\{\w+\}", "x", path).split("?")[0]) for method, path in requests_of(package)
    }
    assert len(requests) > 40
    assert sorted(request for request in requests if endpoints.listed_as(*request) is None) == []


@pytest.mark.parametrize(
    ("path", "kind"),
    [
        ("/openai/deployments/d/chat/completions", "chat"),
        ("/model/us.anthropic.claude:0/invoke", "chat"),
        ("/v1/projects/p/locations/l/publishers/google/models/text-embedding-005:predict", "embeddings"),
        ("/v1/projects/p/locations/l/publishers/anthropic/models/count-tokens:rawPredict", "free"),
        ("/v1/messages/count_tokens", "free"),
        ("/threads/t/messages", "free"),
        ("/v1/sessions", "unread"),
        ("/tomorrows/api", None),
    ],
)
def test_a_path_is_known_under_any_prefix(path, kind):
    assert endpoints.listed_as("POST", path) == kind


def test_an_unknown_request_is_a_gap_with_its_path_and_a_free_one_is_nothing(mock, seen):
    client = acme_client("openai", mock)
    mock.script(Reply(body={}), Reply(body={}), Reply(body={}), Reply(body={}, status=404))
    client.post("/tomorrows/api?key=1", cast_to=object, body={"model": "acme-1"})
    client.containers.create(name="a")
    client.moderations.create(input="a")
    with pytest.raises(subjects.package("openai").NotFoundError):
        client.post("/missing", cast_to=object)
    assert [(event.incomplete, event.endpoint, event.model) for event in seen.usage + seen.incomplete] == [
        ("unknown_request", "/tomorrows/api", "acme-1"),
        ("unknown_request", "/containers", "unknown"),
    ]

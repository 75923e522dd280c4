"""The real SDKs' clients, pointed at a mock provider, and one way to ask each of them."""

import asyncio
import inspect

import cortex_telemetry as ct
from tests.support import subjects

PROMPT = "Where does the violet-otter live?"
MESSAGES = [{"role": "user", "content": PROMPT}]


def plain_client(sdk, mock, asynchronous=False, retries=0):
    if sdk == "gemini":
        retry = {"attempts": retries + 1, "initial_delay": 0.001, "max_delay": 0.001, "jitter": 0.001}
        options = {"base_url": mock.url, "retry_options": retry}
        return subjects.package("google.genai").Client(api_key="test", http_options=options)
    if sdk == "anthropic":
        package, name, url = subjects.package("anthropic"), "Anthropic", mock.url
    else:
        package, name, url = subjects.package("openai"), "OpenAI", f"{mock.url}/v1"
    # Loading the trusted certificates is most of the cost of a client, and the mock has no TLS.
    http = (package.DefaultAsyncHttpxClient if asynchronous else package.DefaultHttpxClient)(verify=False)
    kind = getattr(package, f"Async{name}" if asynchronous else name)
    return kind(base_url=url, api_key="test", max_retries=retries, http_client=http)


def acme_client(sdk, mock, asynchronous=False, retries=0, **options):
    client = plain_client(sdk, mock, asynchronous, retries)
    return ct.instrument(client, **{"provider": "acme", "stream_usage": True, **options})


def send(sdk, client, stream=False, asynchronous=False, model="acme-1", **options):
    """Make one request. ``sdk`` is openai, responses, anthropic or gemini."""
    if sdk == "gemini":
        models = client.aio.models if asynchronous else client.models
        method = models.generate_content_stream if stream else models.generate_content
        return method(model=model, contents=PROMPT, **options)
    if sdk == "anthropic":
        return client.messages.create(
            model=model, messages=MESSAGES, max_tokens=256, stream=stream, **options
        )
    if sdk == "responses":
        return client.responses.create(model=model, input=PROMPT, stream=stream, **options)
    return client.chat.completions.create(model=model, messages=MESSAGES, stream=stream, **options)


def ask(sdk, client, stream=False, asynchronous=False, **options):
    """The reply, or the list of its chunks."""
    reply = send(sdk, client, stream, asynchronous, **options)

    async def read():
        whole = await reply
        return [chunk async for chunk in whole] if stream else whole

    if inspect.isawaitable(reply):
        return asyncio.run(read())
    return list(reply) if stream else reply

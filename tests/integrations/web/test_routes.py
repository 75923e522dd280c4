"""Route templates and late attribution, in the real frameworks."""

import asyncio
import contextlib
import json

import pytest

import cortex_telemetry as ct
from tests.support import subjects
from tests.support.processes import run_script
from tests.support.web import asgi_scope, call_asgi, call_wsgi

fastapi = subjects.package("fastapi")
flask = subjects.package("flask")
starlette = subjects.package("starlette.applications")
routing = subjects.package("starlette.routing")
subjects.package("django")


def server_span(recorder):
    ct.flush()
    [span] = [span for span in recorder.spans if span.kind == "server"]
    return span


def plain(request):
    return fastapi.Response()


def fastapi_app():
    app, versioned, users, mounted = (
        fastapi.FastAPI(),
        fastapi.APIRouter(),
        fastapi.APIRouter(),
        fastapi.FastAPI(),
    )
    app.get("/items/{item:int}")(lambda: None)
    users.get("/{user}")(lambda: None)
    users.add_route("/plain/{user}", plain)
    users.mount("/{user}/avatar", fastapi.Response())
    versioned.include_router(users, prefix="/users")
    app.include_router(versioned, prefix="/v1")
    mounted.get("/files/{name}")(lambda: None)
    app.mount("/tenants/{tenant}", mounted)
    mounted.mount("/{tenant}", fastapi.Response())
    app.mount("/folders/{name}", mounted)
    app.mount("/build-{number:int}", mounted)
    app.mount("/static", fastapi.Response())
    app.add_middleware(ct.ASGIMiddleware)
    return app


@pytest.mark.parametrize(
    ("method", "path", "route"),
    [
        ("GET", "/items/7", "/items/{item}"),
        ("POST", "/items/7", "/items/{item}"),
        ("GET", "/v1/users/ada", "/v1/users/{user}"),
        ("GET", "/v1/users/plain/ada", "/v1/users/plain/{user}"),
        ("GET", "/openapi.json", "/openapi.json"),
        ("GET", "/tenants/acme/files/a.txt", "/tenants/{tenant}/files/{name}"),
        ("GET", "/tenants/tenants/files/a.txt", "/tenants/{tenant}/files/{name}"),
        ("GET", "/tenants/acme/", "/tenants/{tenant}/{path}"),
        ("GET", "/tenants/acme/north/a", "/tenants/{tenant}/{tenant}/{path}"),
        ("GET", "/folders/ada/files/a.txt", "/folders/{name}/files/{name}"),
        ("GET", "/build-007/files/a.txt", "/build-{number}/files/{name}"),
        ("GET", "/v1/users/ada/avatar/a.png", "/v1/users/{user}/avatar/{path}"),
        ("GET", "/static/a/b.css", "/static/{path}"),
        ("GET", "/absent/7", None),
    ],
)
@pytest.mark.parametrize("root_path", ["", "/behind/proxy"])
def test_fastapi_routes(recorder, method, path, route, root_path):
    call_asgi(fastapi_app(), root_path + path, method, root_path=root_path)
    assert server_span(recorder).attributes.get("http.route") == route


def test_starlette_routes(recorder):
    mount = routing.Mount("/{team}", routes=[routing.Route("/users/{user}", plain)])
    call_asgi(ct.ASGIMiddleware(starlette.Starlette(routes=[mount])), "/red/users/ada")
    assert server_span(recorder).name == "GET /{team}/users/{user}"


def sync_dependency():
    ct.set_usage_context(tenant_id="acme")


async def async_dependency():
    ct.set_usage_context(tenant_id="acme")


def yielding_dependency():
    yield ct.set_usage_context(tenant_id="acme")


@pytest.mark.parametrize("dependency", [sync_dependency, async_dependency, yielding_dependency])
def test_a_fastapi_dependency_names_the_tenant(recorder, dependency):
    def chunks():
        with ct.llm_call(provider="openai", model="gpt-4o") as call:
            call.record_usage(input=10, output=2)
        yield "done"

    app = fastapi.FastAPI(dependencies=[fastapi.Depends(dependency)])
    app.get("/")(lambda: fastapi.responses.StreamingResponse(chunks()))
    app.add_middleware(ct.ASGIMiddleware)
    assert call_asgi(app) == (200, b"done")
    span = server_span(recorder)
    assert span.attributes["tenant_id"] == recorder.usage[0].context["tenant_id"] == "acme"
    assert recorder.one("llm_call").parent_id == span.span_id


def test_a_client_that_leaves_a_stream_is_no_server_error(recorder):
    async def send(message):
        if message["type"] == "http.response.body":
            raise OSError("The connection is closed.")

    app = ct.ASGIMiddleware(fastapi.responses.StreamingResponse(iter("ab")))
    with pytest.raises(subjects.package("starlette.requests").ClientDisconnect):
        asyncio.run(app(asgi_scope(), None, send))
    span = server_span(recorder)
    assert (span.status, span.attributes["cancelled"]) == ("unset", True)


def test_a_client_that_closes_a_websocket_is_no_server_error(recorder):
    async def talk(socket: fastapi.WebSocket):
        await socket.accept()
        await socket.receive_text()

    async def receive():
        return {"type": next(kinds), "code": 1000}

    kinds = iter(["websocket.connect", "websocket.disconnect"])
    app = fastapi.FastAPI()
    app.websocket("/")(talk)
    app.add_middleware(ct.ASGIMiddleware)
    with pytest.raises(fastapi.WebSocketDisconnect):
        asyncio.run(app(asgi_scope(type="websocket"), receive, lambda message: asyncio.sleep(0)))
    assert server_span(recorder).status == "unset"


@pytest.mark.parametrize("propagates", [False, True])
def test_the_exception_behind_flasks_error_page_is_recorded_once(recorder, propagates):
    app = flask.Flask("app")
    app.config["PROPAGATE_EXCEPTIONS"] = propagates
    app.get("/")(lambda: {}["gone"])
    app.wsgi_app = ct.WSGIMiddleware(ct.WSGIMiddleware(app.wsgi_app))
    with contextlib.suppress(KeyError):
        call_wsgi(app)
    span = server_span(recorder)
    assert (span.status_message, len(span.events)) == ("KeyError: 'gone'", 1)


@pytest.mark.parametrize(
    ("path", "name", "status"),
    [
        ("/shop/items/7", "GET /shop/items/<int:item>", 200),
        ("/shop/items/0", "GET /shop/items/<int:item>", 500),
        ("/absent/7", "GET", 404),
    ],
)
def test_flask_routes(recorder, path, name, status):
    app, shop = flask.Flask("app"), flask.Blueprint("shop", "shop")

    @shop.get("/items/<int:item>")
    def show(item):
        return flask.stream_with_context(flask.request.path for _ in range(7 // item))

    app.register_blueprint(shop, url_prefix="/shop")
    app.wsgi_app = ct.WSGIMiddleware(app.wsgi_app)
    call_wsgi(app, path)
    span = server_span(recorder)
    assert (span.name, span.attributes["http.response.status_code"]) == (name, status)


def test_django_routes_and_exceptions(tmp_path):
    source = """
        import json
        from django.conf import settings
        from django.core.asgi import get_asgi_application
        from django.core.wsgi import get_wsgi_application
        from django.http import HttpResponse
        from django.urls import include, path

        import cortex_telemetry as ct
        from tests.support.recording import Recorder
        from tests.support.web import call_asgi, call_wsgi

        class Partner:
            urlpatterns = [path("partner/<name>", lambda request, name: HttpResponse())]

        def choose_urls(get_response):
            def middleware(request):
                request.urlconf = Partner if "partner" in request.path else __name__
                return get_response(request)

            return middleware

        settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], MIDDLEWARE=["__main__.choose_urls"])
        shop = [path("items/<int:item>", lambda request, item: HttpResponse())]
        urlpatterns = [path("shop/", include(shop)), path("caf\xe9", lambda request: {}["gone"])]
        recorder = Recorder()
        ct.configure(backend=recorder)
        for url in "/shop/items/7", "/absent/7", "/caf\xe9", "/partner/ada":
            call_wsgi(ct.WSGIMiddleware(get_wsgi_application()), url.encode().decode("latin-1"))
            call_asgi(ct.ASGIMiddleware(get_asgi_application()), url)
        ct.flush()
        for span in recorder.spans:
            print(json.dumps([span.name, span.attributes["http.response.status_code"], span.status_message]))
    """
    seen = [json.loads(line) for line in run_script(source, cwd=tmp_path).stdout.splitlines()]
    assert seen[::2] == seen[1::2]
    assert seen[::2] == [
        ["GET /shop/items/<int:item>", 200, ""],
        ["GET", 404, ""],
        ["GET /caf\xe9", 500, "KeyError: 'gone'"],
        ["GET /partner/<name>", 200, ""],
    ]

"""The package against the server's OpenAPI document: it can send every route, parameter and field, sends no
other, and its records have the fields of the answers.

After a change to the API, give the package the same change, and use that in `tour`."""

import contextlib
import io
import json
import re
import typing
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from types import SimpleNamespace

import jsonschema
import pytest

import arenite
from arenite import Client, Job, types
from arenite._records import Record
from arenite._sync.transport import Transport

PREFIX = "/arenite/v1"

# Each is matched against "METHOD /path ?parameter", or against "Schema.field".
NOT_SENT = {
    r"\?page_size": "it reads every page",
    r"\?page_token": "the stand-in has one page",
    r"/content \?(if_|byte_range)": "a range goes in a header, and it keeps no cache that needs conditions",
    r"/files(:watch)? \?extended": "`stat` gives that for one entry",
    r"/stdin \?offset": "tests/python/test_retries.py has it",
    r"NewSandbox\.git_settings|GitSettings\.": "the server's own are the default",
}


def tour(client: Client, folder) -> Iterator[partial]:
    """Every call, with every option."""
    now, archive = datetime.now(), io.BytesIO()
    network = {"net": "public", "allow": "a", "deny": "b"}
    changes = {
        **dict.fromkeys(["memory", "cpus", "pids", "disk", "inodes", "home_disk", "home_inodes"], 1),
        **dict.fromkeys(["idle_timeout", "lifetime", "timeout", "paused_retention"], 1),
        **{"on_timeout": "pause", "wake_on_use": True, "tags": {"a": "b"}, "display_name": "a"},
    }
    options = {
        **dict.fromkeys(["image", "snapshot", "backend", "user", "keep", "group", "project", "python"], "a"),
        **dict.fromkeys(["secrets", "packages", "preload"], ("a",)),
        **dict.fromkeys(["keep_memory", "sudo", "cold", "include_secrets"], True),
        **{
            "env": {},
            "volumes": ["a:/a:ro", {"name": "a", "destination": "/b", "fill_from_image": True}],
            "mounts": "a:/a:rw",
            **changes,
            **network,
        },
    }
    assert options.keys() == arenite.options.CreateOptions.__annotations__.keys()
    box = client.sandboxes.create("a", **options)
    filters = {"tags": {"a": "b"}, "state": "a", "image": "a", "created_after": now, "created_before": now}
    yield partial(
        client.sandboxes.list, **filters, has_network=True, min_command_count=1, max_command_count=1
    )
    job = Job(code="a", language="bash", files={"a": "b"}, input="a", cpu_time=1, max_output=1, diff=True)
    yield partial(client.sandboxes.map, [job])
    yield partial(box.update, **changes)
    yield partial(box.set_network, **network)
    yield partial(box.start, timeout=1)
    yield from map(partial, [box.info, box.usage, box.samples, box.network, box.diff, box.executions])
    yield from map(partial, [box.stop, box.pause, box.suspend, box.resume, box.delete, box.contexts])
    yield from (partial(call, "a") for call in [box.exec, box.transcript, box.stop_execution])
    yield partial(box.fork, 2, keep_memory=True, timeout=1)
    yield partial(box.snapshot, "a", keep_memory=True)

    yield partial(box.spawn, ["a"], cwd="a", env={}, user="a", timeout=1, pty=True)
    yield partial(box.processes, pid=1)
    process = box.attach("a")
    yield from map(partial, [process.close_stdin, process.kill, process.output(after=1, tail=1).next])
    yield partial(process.screen().next)
    yield partial(process.keep_screen)
    yield partial(process.close_output, "stdout")
    yield partial(process.resize, 1, 1)

    context = box.create_context("bash", cwd="a")
    yield partial(box.run_code, "a", "bash", env={}, timeout=1, interrupt_grace=1)
    yield from [partial(context.run_code, "a"), partial(context.restart), partial(context.delete)]

    volume = client.volumes.create("a", size=1, user="a")
    yield from map(partial, [volume.info, volume.delete, client.volumes.list])
    for files in (box.files.as_user("a"), volume.files.as_user("a")):
        odd = "not UTF-8: \udcff"
        yield from (partial(call, odd) for call in [files.read, files.list, files.stat, files.watch])
        yield from (partial(call, odd) for call in [files.mkdir, files.remove])
        yield from (partial(call, odd, "b") for call in [files.move, files.symlink])
        yield partial(files.write, odd, "b", mode=1, modify_time=now, attributes={})
        yield partial(files.upload, folder, odd)
        yield partial(files._download_folder, odd, str(folder), 1)

    ports = box.ports
    yield from (partial(call, 1) for call in [ports.publish, ports.unpublish, ports.connect, ports.request])
    yield partial(ports.connect_ssh)

    build = {"args": {}, "secrets": {"a": "b"}, "no_cache": True, "timeout": 1, **network}
    build |= dict.fromkeys(["text", "target", "preload", "start_command", "ready_command"], "a")
    yield from (partial(call, "a", **build) for call in [client.images.build, client.builds.start])
    yield from (partial(call, "a") for call in [client.builds.get, client.builds.wait, client.builds.cancel])
    yield from [
        partial(client.builds.list),
        partial(client.images.list),
        partial(client.images.tag, "a", "b"),
    ]
    yield from (partial(call, "a") for call in [client.images.share, client.images.unshare])
    yield partial(client.images.pull, "a", login=("a", "b"), max_size=1)
    yield partial(client.snapshots.list, source="a")
    for stored in (client.images, client.snapshots):
        yield from (partial(call, "a") for call in [stored.get, stored.delete])
        yield from (partial(call, "a", archive, max_size=1) for call in [stored.save, stored.load])
        yield partial(stored.push, "a", login=("a", "b"), max_size=1)

    compose = {"name": "a", "allow_host": True, "backend": "a", "lifetime": 1, "tags": {}, **network}
    group = client.groups.up({"services": {}}, **compose)
    yield from map(partial, [group.info, group.start, group.stop, group.delete, client.groups.list])

    yield partial(client.secrets.set, "a", "b", hosts="a", variable="a")
    yield from (partial(call, "a") for call in [client.secrets.get, client.secrets.delete])
    yield partial(client.events.list, sandbox="a", event="a", since=now)
    yield partial(client.events.stream(sandbox="a", event="a", since=now, after=1).next)
    yield partial(client.workspaces.set_quota, "a", sandboxes=1, memory=1, disk=1)
    yield from (partial(call, "a") for call in [client.tokens.create, client.tokens.revoke])
    yield from map(
        partial, [client.secrets.list, client.tokens.list, client.workspaces.list, client.disk_usage]
    )
    yield partial(client.workspaces.delete, "a")
    yield partial(client.prune, unused_for=1, package_cache_size=1, only="a")
    yield partial(client.backup, archive, keep_memory=True)


# The streams of these give the same, with the exact bytes.
ROUTES_NOT_USED = {
    "POST /sandboxes/{sandbox_id}/commands:exec",
    "GET /sandboxes/{sandbox_id}/commands/{command_id}/output",
}


class Document:
    def __init__(self, document: dict):
        self.document, self.schemas = document, document["components"]["schemas"]
        self.operations = {
            f"{method.upper()} {path.removeprefix(PREFIX)}": operation
            for path, methods in document["paths"].items()
            if path.startswith(PREFIX)
            for method, operation in methods.items()
        }

    def find(self, method: str, path: str) -> str:
        (found,) = [
            it
            for it in self.operations
            if re.fullmatch(re.sub(r"{\w+}", "[^/]+", it) + "/?", f"{method} {path}")
        ]
        return found

    def resolve(self, schema: dict) -> tuple[str | None, dict]:
        """The name and the definition, without `null` as a choice."""
        choices = [it for it in schema.get("oneOf", [schema]) if it.get("type") != "null"]
        if "$ref" not in choices[0]:
            return None, choices[0]
        name = choices[0]["$ref"].rpartition("/")[2]
        return name, self.schemas[name]

    def fields(self, schema: dict, value: object = ...) -> Iterator[str]:
        """All that a body may have, or with `value`, those that it has."""
        name, schema = self.resolve(schema)
        if "items" in schema:
            for item in [...] if value is ... else value:
                yield from self.fields(schema["items"], item)
        for field, inner in schema.get("properties", {}).items():
            if value is ... or value.get(field) is not None:
                yield f"{name}.{field}"
                yield from self.fields(inner, ... if value is ... else value[field])

    def example(self, schema: dict, field: str = "") -> object:
        _, schema = self.resolve(schema)
        if "enum" in schema:
            return schema["enum"][-1]
        if field == "sandboxes" and "$ref" in schema.get("items", {}):
            return [self.example(schema["items"])]
        if "properties" in schema:
            return {
                name: self.example(schema["properties"][name], name) for name in schema.get("required", [])
            }
        simple = {"string": "a", "array": [], "object": {}, "boolean": False}
        return simple.get(str(schema.get("type")), 1)


def json_schema(part: dict | None) -> dict | None:
    return (part or {}).get("content", {}).get("application/json", {}).get("schema")


@pytest.fixture
def document(server) -> Document:
    return Document(server.json("GET", "/openapi.json"))


def test_it_can_send_all_that_the_api_takes_and_nothing_else(document, client, monkeypatch, tmp_path):
    sent = set()

    def stand_in(_, method, path, body=None, *, query=None, **options):
        operation = document.operations[name := document.find(method, path)]
        sent.add(name)
        sent.update(f"{name} ?{key}" for key, value in (query or {}).items() if value is not None)
        if schema := json_schema(operation.get("requestBody")):
            body = json.loads(json.dumps(body))
            jsonschema.validate(body, {**schema, "components": document.document["components"]})
            sent.update(document.fields(schema, body))
        if answer := json_schema(operation["responses"].get("200")):
            return SimpleNamespace(read_json=lambda: document.example(answer), read=bytes)
        raise arenite.ImageError("the stand-in has no streams")

    monkeypatch.setattr(Transport, "open", stand_in)
    for call in tour(client, tmp_path):
        with contextlib.suppress(arenite.ImageError):
            call()

    taken = set()
    for name, operation in document.operations.items():
        if name not in ROUTES_NOT_USED:
            taken.add(name)
            taken.update(
                f"{name} ?{it['name']}" for it in operation.get("parameters", []) if it["in"] == "query"
            )
            taken.update(document.fields(json_schema(operation.get("requestBody")) or {}))
    assert sorted(sent - taken) == []
    assert [it for it in sorted(taken - sent) if not re.search("|".join(NOT_SENT), it)] == []
    assert [pattern for pattern in NOT_SENT if not any(re.search(pattern, it) for it in taken - sent)] == []
    assert document.operations.keys() >= ROUTES_NOT_USED


def test_each_record_has_the_fields_of_its_schema(document):
    change = next(
        it["properties"]["change"]
        for it in document.schemas["WatchEvent"]["oneOf"]
        if "change" in it["properties"]
    )
    schemas, wrong = {**document.schemas, "FileChange": change}, []
    for record in Record.__subclasses__():
        schema, declared = schemas.get(record.__name__, {}), typing.get_type_hints(record)
        properties = schema.get("properties", {})
        wrong += [f"{record.__name__}.{name}" for name in properties.keys() ^ declared.keys()]
        for name in properties.keys() & declared.keys():
            if not fits(document, declared[name], properties[name]):
                wrong.append(f"the type of {record.__name__}.{name}")
    assert len(Record.__subclasses__()) > 30 and types.SandboxDetails in Record.__subclasses__()
    assert wrong == []


def fits(document: Document, kind: object, schema: dict) -> bool:
    """A flag that is absent reads as false."""
    may_be_null = "null" in schema.get("type", []) or {"type": "null"} in schema.get("oneOf", [])
    if type(None) in typing.get_args(kind):
        kind = typing.get_args(kind)[0]
    elif may_be_null and kind is not bool:
        return False
    name, schema = document.resolve(schema)
    origin = typing.get_origin(kind) or kind
    if origin is typing.Literal:
        return set(typing.get_args(kind)) == set(schema["enum"])
    if origin is list:
        return "items" in schema and fits(document, typing.get_args(kind)[0], schema["items"])
    if origin is not dict and issubclass(origin, Record):
        return origin.__name__ == name
    words = {int: "integer", float: "number", bool: "boolean", dict: "object"}
    return words.get(origin, "string") in schema.get("type", "object")

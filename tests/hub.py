"""A stand-in for the Hugging Face hub behind its real client. It opens no socket."""

import hashlib
from contextlib import contextmanager
from dataclasses import dataclass, field
from unittest import mock
from urllib.parse import unquote

import huggingface_hub
from huggingface_hub.utils import _http

http = getattr(_http, "httpx2", None) or _http.httpx  # the client changed its library in 2.0


@dataclass
class Hub:
    repositories: dict = field(default_factory=dict)
    """By name, with `@revision` unless it is main: each file's bytes."""
    gated: set = field(default_factory=set)
    is_down: bool = False
    fetched: list = field(default_factory=list)
    asked: int = 0

    def add(self, name, folder, under=""):
        files = {under + file.name: file.read_bytes() for file in folder.iterdir()}
        self.repositories.setdefault(name, {}).update(files)

    def answer(self, request):
        self.asked += 1
        if self.is_down:
            raise http.ConnectError("no route")
        parts = unquote(request.url.path).strip("/").split("/")
        while parts[0] in ("api", "models", "datasets"):
            parts.pop(0)
        name, (verb, revision, *path) = "/".join(parts[:2]), parts[2:] or ("revision", "main")
        commits = {_sha(key): key for key in self.repositories}
        key = commits.get(revision, name if revision == "main" else f"{name}@{revision}")
        if (files := self.repositories.get(key)) is None:
            return _refusal(404, "RepoNotFound" if revision == "main" else "RevisionNotFound")
        if verb == "revision":
            listed = [{"rfilename": file} for file in files]
            return http.Response(200, json={"id": name, "sha": _sha(key), "siblings": listed})
        if verb == "tree":
            rows = [(file, len(data), _sha(data)) for file, data in files.items()]
            tree = [{"type": "file", "path": f, "size": size, "oid": oid} for f, size, oid in rows]
            return http.Response(200, json=tree)
        if name in self.gated:
            return _refusal(401, "GatedRepo")
        if (data := files.get("/".join(path))) is None:
            return _refusal(404, "EntryNotFound")
        headers = {"X-Repo-Commit": _sha(key), "ETag": _sha(data), "Content-Length": str(len(data))}
        if request.method == "HEAD":
            return http.Response(200, headers=headers)
        self.fetched.append("/".join(path))
        return http.Response(200, headers=headers, content=data)


@contextmanager
def serving(cache):
    hub = Hub()
    transport = http.MockTransport(hub.answer)
    huggingface_hub.set_client_factory(lambda: http.Client(transport=transport))
    settings = {"HF_HUB_CACHE": str(cache), "HF_HUB_OFFLINE": False}
    try:
        with (
            mock.patch.multiple(huggingface_hub.constants, **settings),
            mock.patch.object(_http, "time"),  # it sleeps between its tries
        ):
            yield hub
    finally:
        huggingface_hub.set_client_factory(_http.default_client_factory)


def _refusal(status, code):
    return http.Response(status, headers={"X-Error-Code": code})


def _sha(value):
    return hashlib.sha1(value.encode() if isinstance(value, str) else value).hexdigest()

"""An in-memory mock of the Hugging Face Hub API, served on a loopback port to the real `huggingface_hub` client."""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlparse

# The groups are the repository id, the action, the revision and the file path.
REPOSITORY_ROUTE = re.compile(r"(?:/api/models|/api/datasets|/datasets)?/([^/]+/[^/]+)/?([^/]*)/?([^/]*)/?(.*)")


def compute_sha1(content):
    return hashlib.sha1(content).hexdigest()


@dataclass
class Repository:
    files: dict = field(default_factory=dict)  # the content by path
    private: bool = False
    branches: dict = field(default_factory=dict)  # a `Repository` by branch name, except for main
    token: str | None = None  # if set, the only one for which the repository exists

    @property
    def commit_hash(self):
        return compute_sha1(repr({path: compute_sha1(content) for path, content in self.files.items()}).encode())

    def get_revision(self, revision):
        """Return the branch with the name or commit hash `revision`, or main if there is none."""
        branches_by_hash = {branch.commit_hash: branch for branch in self.branches.values()}
        return (self.branches | branches_by_hash).get(revision, self)


class MockHub(ThreadingHTTPServer):
    """A Hub server that runs in a daemon thread.

    Attributes:
        url: The value for `HF_ENDPOINT`.
        repositories: A `Repository` by id.
        bytes_served: The total size of the response bodies.
        reject_after_bytes: The value of `bytes_served` from which requests fail with status 403, or None.
        unavailable_response_count: The number of upcoming requests that fail with status 503.
        last_token: The bearer token of the last request.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), HubRequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories = {}
        self.bytes_served = 0
        self.reject_after_bytes = None
        self.unavailable_response_count = 0
        self.last_token = None
        threading.Thread(target=self.serve_forever, daemon=True).start()


class HubRequestHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send_body(self, body, status=HTTPStatus.OK, **headers):
        """Send `body` as JSON unless it is bytes. Underscores in header names become hyphens."""
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(content), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)
            self.server.bytes_served += len(content)

    def route_request(self):
        server = self.server
        url_path = unquote(urlparse(self.path).path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server.last_token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        if server.unavailable_response_count:
            server.unavailable_response_count -= 1
            self.send_body({"error": "Service unavailable"}, HTTPStatus.SERVICE_UNAVAILABLE)
        elif server.reject_after_bytes is not None and server.bytes_served >= server.reject_after_bytes:
            self.send_body({"error": "Forbidden"}, HTTPStatus.FORBIDDEN)
        elif url_path == "/api/validate-yaml":
            self.send_body({})
        elif url_path == "/api/repos/create":
            self.create_repository(json.loads(body))
        elif (match := REPOSITORY_ROUTE.fullmatch(url_path)) and self.can_access(match[1]):
            self.route_repository_request(*match.groups(), body)
        else:
            self.send_body({"error": "Repository not found"}, HTTPStatus.NOT_FOUND, X_Error_Code="RepoNotFound")

    def can_access(self, repo_id):
        repository = self.server.repositories.get(repo_id)
        return repository is not None and repository.token in (
            None,
            self.headers.get("Authorization", "").removeprefix("Bearer "),
        )

    do_GET = do_HEAD = do_POST = route_request

    def route_repository_request(self, repo_id, action, revision, file_path, body):
        repository = self.server.repositories[repo_id]
        branch = repository.get_revision(revision)
        match action:
            case "branch":
                repository.branches.setdefault(revision, Repository(dict(repository.files), repository.private))
                self.send_body({})
            case "resolve":
                self.send_file(branch, file_path)
            case "tree":
                self.send_tree(branch, file_path)
            case "paths-info":
                self.send_paths_info(branch, parse_qs(body.decode())["paths"])
            case "preupload":
                upload_mode = {"uploadMode": "regular", "shouldIgnore": False}
                self.send_body({"files": [file | upload_mode for file in json.loads(body)["files"]]})
            case "commit":
                self.create_commit(repo_id, branch, body)
            case _:
                self.send_repository_info(repo_id, branch)

    def create_repository(self, request):
        repo_id = f"{request.get('organization') or 'me'}/{request['name']}"
        private = request.get("private") or request.get("visibility") == "private"
        self.server.repositories.setdefault(repo_id, Repository(private=private))
        self.send_body({"url": f"{self.server.url}/{repo_id}"})

    def create_commit(self, repo_id, branch, body):
        for operation in map(json.loads, body.splitlines()):
            if operation["key"] == "file":
                branch.files[operation["value"]["path"]] = base64.b64decode(operation["value"]["content"])
        commit_url = f"{self.server.url}/{repo_id}/commit/{branch.commit_hash}"
        self.send_body({"commitUrl": commit_url, "commitOid": branch.commit_hash})

    def send_repository_info(self, repo_id, branch):
        siblings = [{"rfilename": path} for path in branch.files]
        self.send_body({"id": repo_id, "sha": branch.commit_hash, "private": branch.private, "siblings": siblings})

    def send_tree(self, branch, directory):
        paths = [path for path in branch.files if path.startswith(directory)]
        if directory and not paths:
            self.send_body({"error": "Entry not found"}, HTTPStatus.NOT_FOUND, X_Error_Code="EntryNotFound")
        else:
            self.send_paths_info(branch, paths)

    def send_paths_info(self, branch, paths):
        files = {path: branch.files[path] for path in paths if path in branch.files}
        entries = [
            {"type": "file", "path": path, "size": len(content), "oid": compute_sha1(content)}
            for path, content in files.items()
        ]
        self.send_body(entries)

    def send_file(self, branch, path):
        if path not in branch.files:
            self.send_body(b"", HTTPStatus.NOT_FOUND, X_Error_Code="EntryNotFound", X_Repo_Commit=branch.commit_hash)
            return
        content = branch.files[path]
        headers = {"ETag": f'"{compute_sha1(content)}"', "X_Repo_Commit": branch.commit_hash}
        if byte_range := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            first_byte, last_byte = map(int, byte_range.groups())
            self.send_body(content[first_byte : last_byte + 1], HTTPStatus.PARTIAL_CONTENT, **headers)
        else:
            self.send_body(content, **headers)

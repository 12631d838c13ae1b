"""A stand-in for the W&B service on loopback: just enough of it for the real client to log, sync and read."""

import contextlib
import gzip
import json
import re
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Service:
    def __init__(self):
        self.url = ""
        self.requests = 0
        self.refusing = False
        self.answering = threading.Event()
        self.answering.set()
        self.runs = {}
        self.streams = defaultdict(lambda: defaultdict(dict))
        """By run, file and line number."""
        self.files = {}
        self.artifacts = set()
        """The names of those that were committed."""
        self.refused_files = ()
        """Endings of the files whose upload fails."""

    def lines(self, run, name):
        return [json.loads(line) for _, line in sorted(self.streams[run][name].items())]

    def add(self, name, config, summary, state="finished"):
        wrapped = json.dumps({key: {"value": value} for key, value in config.items()})
        self.runs[name] = {"name": name, "config": wrapped, "state": state}
        self.streams[name]["wandb-summary.json"][0] = json.dumps(summary)

    def stream(self, run, body):
        for name, chunk in body.get("files", {}).items():
            self.streams[run][name].update(enumerate(chunk["content"], chunk["offset"]))
        return {}

    def graphql(self, query, variables):
        operation = re.search(r"(?:query|mutation)\s+(\w+)", query)[1]
        if "upsertBucket" in query:
            name = variables.get("name") or variables["id"]
            self.runs.setdefault(name, {}).update({k: v for k, v in variables.items() if v is not None})
            return {"upsertBucket": {"bucket": self._run(name), "inserted": True, "serverSettings": None}}
        if "createRunFiles" in query:
            run = variables["run"]
            files = [
                {"name": name, "uploadUrl": f"{self.url}/stored/{run}/{name}"} for name in variables["files"]
            ]
            return {"createRunFiles": {"runID": run, "uploadHeaders": [], "files": files}}
        if "createArtifact(" in query:
            name = variables["input"]["artifactCollectionName"]
            return {"createArtifact": {"artifact": {"id": name, "state": "PENDING", "artifactSequence": {}}}}
        if "createArtifactManifest(" in query:
            file = self._upload(f"{variables['artifactID']}/manifest")
            return {"createArtifactManifest": {"artifactManifest": {"id": "m", "file": file}}}
        if "createArtifactFiles(" in query:
            names = [f"{file['artifactID']}/{file['name']}" for file in variables["input"]["artifactFiles"]]
            edges = [{"node": self._upload(name) | {"artifact": {"id": "a"}}} for name in names]
            return {"createArtifactFiles": {"files": {"edges": edges}}}
        if "commitArtifact(" in query:
            self.artifacts.add(variables["artifactID"])
            return {"commitArtifact": {"artifact": {"id": variables["artifactID"], "digest": "d"}}}
        if operation == "RunResumeStatus":
            known = variables["name"] in self.runs
            return {
                "model": {"id": "p", "name": "p", "bucket": self._run(variables["name"]) if known else None}
            }
        if "runs(" in query:
            wanted = json.loads(variables.get("filters") or "{}").get("jobType")
            edges = [
                {"node": self._run(name), "cursor": name}
                for name, run in self.runs.items()
                if wanted in (None, run.get("jobType"))
            ]
            return {"project": {"runCount": len(edges), "readOnly": False, "runs": _page(edges)}}
        if "fileNames" in variables:
            edges = [{"node": self._file(variables["name"], name)} for name in variables["fileNames"]]
            return {"project": {"internalId": "p", "run": {"fileCount": len(edges), "files": _page(edges)}}}
        viewer = {"id": "u", "entity": "team", "username": "me", "flags": "{}", "teams": {"edges": []}}
        return {"viewer": viewer, "serverInfo": {"features": []}}

    def _upload(self, name):
        return {"id": name, "uploadUrl": f"{self.url}/stored/{name}", "uploadHeaders": []}

    def _run(self, name):
        run, history = self.runs[name], self.streams[name]["wandb-history.jsonl"]
        summaries = self.streams[name]["wandb-summary.json"]
        return {
            "id": name,
            "name": name,
            "displayName": run.get("displayName", name),
            "state": run.get("state", "finished"),
            "config": run.get("config", "{}"),
            "summaryMetrics": summaries[max(summaries)] if summaries else "{}",
            "historyLineCount": len(history),
            "historyTail": json.dumps([history[max(history)]] if history else []),
            "eventsLineCount": 0,
            "eventsTail": "[]",
            "logLineCount": 0,
            "wandbConfig": '{"t": 1}',
            "tags": [],
            "project": {"id": "p", "name": run.get("project", "p"), "entity": {"id": "e", "name": "team"}},
        }

    def _file(self, run, name):
        path = f"/stored/{run}/{name}"
        links = {"url": self.url + path, "directUrl": self.url + path}
        rest = {"mimetype": None, "updatedAt": None, "md5": "", "sizeBytes": len(self.files[path])}
        return {"__typename": "File", "id": name, "name": name, **links, **rest}


def _page(edges):
    return {"edges": edges, "pageInfo": {"__typename": "PageInfo", "endCursor": None, "hasNextPage": False}}


@contextlib.contextmanager
def serving():
    service = Service()

    class Handler(BaseHTTPRequestHandler):
        def setup(self):
            service.requests += 1
            super().setup()

        def reply(self, content, status=200):
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        def body(self):
            raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            return gzip.decompress(raw) if self.headers.get("Content-Encoding") == "gzip" else raw

        def do_GET(self):
            self.reply(service.files.get(self.path, b""), 200 if self.path in service.files else 404)

        def do_PUT(self):
            content, refused = self.body(), self.path.endswith(service.refused_files)
            if not refused:
                service.files[self.path] = content
            self.reply(b"", 403 if refused else 200)

        def do_POST(self):
            raw = self.body()
            service.answering.wait()
            if service.refusing:
                self.reply(b'{"errors": [{"message": "not logged in"}]}', 401)
            elif self.path.endswith(service.refused_files):
                self.reply(b"", 403)
            elif self.path.endswith("/file_stream"):
                self.reply(json.dumps(service.stream(self.path.split("/")[-2], json.loads(raw))).encode())
            elif self.path == "/graphql":
                body = json.loads(raw)
                data = service.graphql(body["query"], body.get("variables") or {})
                self.reply(json.dumps({"data": data}).encode())
            else:
                self.reply(b"", 404)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        service.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield service
        finally:
            server.shutdown()

"""Runs `quern serve` on a free loopback port, and talks to it with nothing but the standard library."""

import http.client
import json
import re
import socket
import subprocess
import threading
import time
from dataclasses import dataclass

CHAT = "/v1/chat/completions"
PATIENCE = 120


def user(text):
    return {"role": "user", "content": text}


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.005)


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def events(self):
        """Of a stream in either framing, without the final [DONE]."""
        if self.headers["Content-Type"] == "application/x-ndjson":
            return [json.loads(line) for line in self.text.split("\n") if line]
        return [json.loads(line[6:]) for line in self.text.split("\n") if line.startswith("data: {")]


class Server:
    def __init__(self, quern, *arguments):
        self.process = quern.start("serve", *arguments, "--port", 0, stderr=subprocess.PIPE, text=True)
        self.notes = []
        for line in self.process.stderr:
            self.notes.append(line)
            if found := re.match(r"Listening on (http://.*:(\d+))", line):
                self.url, self.port = found[1], int(found[2])
                break
        else:
            self.process.wait()
            raise AssertionError("".join(self.notes))
        self.reader = threading.Thread(target=lambda: [self.notes.append(line) for line in self.process.stderr])
        self.reader.start()

    def stop(self):
        if self.process.returncode is not None:
            return
        self.process.terminate()
        try:
            status = self.process.wait(PATIENCE)
        finally:
            self.process.kill()
            self.reader.join()
        assert status == 0, "".join(self.notes)

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)

    def begin(self, path, body=None, headers=None, method=None):
        """Sends a request, and gives its connection. Bytes are sent as they are."""
        connection = self.connect()
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
        return connection

    @staticmethod
    def finish(connection):
        try:
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read().decode())
        finally:
            connection.close()

    def request(self, path, body=None, headers=None, method=None):
        return self.finish(self.begin(path, body, headers, method))

    def __call__(self, path, body=None):
        """The JSON of a request that succeeds."""
        reply = self.request(path, body)
        assert reply.status == 200, reply.text
        return reply.json

    def raw(self, data):
        """All that comes back for these bytes, until the server closes the connection."""
        with socket.create_connection(("127.0.0.1", self.port), PATIENCE) as client:
            client.sendall(data)
            return client.makefile("rb").read()

    def metric(self, name):
        """Summed over its labels."""
        values = re.findall(rf"^quern_{name}(?:{{.*}})? (\S+)$", self.request("/metrics").text, re.M)
        assert values, name
        return sum(map(float, values))

    def wait_until_idle(self):
        wait_until(lambda: self.metric("requests_running") + self.metric("requests_waiting") == 0)

    def memory_for(self, tokens_of_state):
        """A --memory that leaves a server like this unused one about so much room for state."""
        fixed = self.metric("model_bytes")
        self("/completion", {"prompt": [1] * tokens_of_state, "n_predict": 0})
        return int(fixed + self.metric("state_bytes"))

"""usage: compute-engine-stand-in.py PORT

Stands in for Google's Compute Engine API, as far as the Terraform example needs it. It stores what it is given.
"""

import itertools
import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

LINK = "https://www.googleapis.com/compute/v1/"
DONE = {"name": "operation", "status": "DONE"}
stored = {}
numbers = itertools.count(1)


class Api(BaseHTTPRequestHandler):
    def place(self):
        return self.path.split("?")[0].split("/", 3)[3]

    def reply(self, body, status=200):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_GET(self):
        place = self.place()
        kind, name = place.split("/")[-2:]
        if place in stored:
            self.reply(stored[place])
        elif kind in ("addresses", "instances"):
            self.reply({"error": {"code": 404, "message": "not found"}}, 404)
        else:
            self.reply({"name": name, "selfLink": LINK + place})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        parent, kind = self.place().rsplit("/", 1)
        if kind in ("setLabels", "setMetadata"):
            stored[parent].update(body if kind == "setLabels" else {"metadata": body})
            return self.reply(DONE)
        place, number = f"{parent}/{kind}/{body['name']}", next(numbers)
        body.update(id=str(number), selfLink=LINK + place)
        if kind == "addresses":
            body["address"] = f"10.0.0.{number}" if body["addressType"] == "INTERNAL" else f"203.0.113.{number}"
        else:
            disk = f"{parent}/disks/{body['name']}"
            image = body["disks"][0].pop("initializeParams")["sourceImage"]
            stored[disk] = {"name": body["name"], "sourceImage": LINK + image, "type": "pd-standard", "sizeGb": "10"}
            body["disks"][0].update(source=LINK + disk, mode="READ_WRITE")
            body.update(zone=LINK + parent, status="RUNNING")
        stored[place] = body
        self.reply(DONE)

    def do_DELETE(self):
        del stored[self.place()]
        self.reply(DONE)


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Api).serve_forever()

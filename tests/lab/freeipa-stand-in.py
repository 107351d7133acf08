"""usage: freeipa-stand-in.py ADDRESS CERTIFICATE KEY USER PASSWORD HOSTS

Stands in for a FreeIPA server, as far as a host's first keytab: the JSON-RPC calls on hosts, and the two LDAP
extended operations of an enrolment. It has no KDC and no directory. Hosts are kept in the JSON file HOSTS, and each
request is logged on stdout. The file HOSTS.refusal, with a reason and a message, refuses the next login.
"""

import json
import os
import secrets
import socketserver
import ssl
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qs

address, certificate, key, user, password, hosts_file = sys.argv[1:]
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(certificate, key)
COOKIE = "ipa_session=MagBearerToken=" + secrets.token_hex()


def log(*words):
    print(*words, flush=True)


def load():
    return json.loads(Path(hosts_file).read_text())


def save(hosts):
    Path(hosts_file + ".new").write_text(json.dumps(hosts))
    os.replace(hosts_file + ".new", hosts_file)


class Fault(Exception):
    pass


def call(method, fqdn, options):
    hosts = load()
    host = hosts.get(fqdn)
    if method == "host_add":
        if host:
            raise Fault("DuplicateEntry", "it already exists")
        if fqdn.startswith("forbidden"):
            raise Fault("ACIError", "Insufficient access")
        if not options.get("force"):
            raise Fault("DNSNotARecordError", "it is not in DNS")
        host = hosts[fqdn] = {"description": options["description"], "password": options["userpassword"]}
    elif not host:
        raise Fault("NotFound", "no such host")
    elif method == "host_mod":
        if host.get("keytab") and not host.get("password"):
            raise Fault("ValidationError", "an enrolled host takes no password")
        host["password"] = secrets.token_hex() if options.get("random") else options["userpassword"]
    elif method == "host_disable":
        if not host.pop("keytab", False):
            raise Fault("AlreadyInactive", "it is already disabled")
    elif method != "host_show":
        raise Fault("CommandError", "unknown command")
    save(hosts)
    flags = {"has_keytab": bool(host.get("keytab")), "has_password": bool(host.get("password"))}
    return {"result": {"description": [host["description"]], **flags}}


class Web(BaseHTTPRequestHandler):
    def answer(self, status, headers=(), body=b""):
        self.send_response(status)
        for header in (*headers, ("Content-Length", len(body))):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def refuse(self, reason, message):
        self.answer(401, [("X-IPA-Rejection-Reason", reason)], f"<p>\n<strong>{message}</strong>\n</p>".encode())

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if not self.headers.get("Referer", "").startswith(f"https://{self.headers['Host']}/ipa"):
            return self.answer(400)
        if self.path == "/ipa/session/login_password":
            if (refusal := Path(hosts_file + ".refusal")).exists():
                reason, message = refusal.read_text().splitlines()
                refusal.unlink()
                return self.refuse(reason, message)
            if parse_qs(body) != {"user": [user], "password": [password]}:
                log("login refused")
                return self.refuse("invalid-password", "kinit: Password incorrect while getting initial credentials")
            return self.answer(200, [("Set-Cookie", COOKIE + ";path=/ipa;httponly;secure;")])
        if self.path != "/ipa/session/json" or self.headers["Cookie"] != COOKIE:
            return self.answer(401)
        request = json.loads(body)
        (fqdn,), options = request["params"]
        log(request["method"], fqdn)
        try:
            reply = {"result": call(request["method"], fqdn, options), "error": None}
        except Fault as fault:
            reply = {"result": None, "error": dict(zip(("name", "message"), fault.args))}
        return self.answer(200, body=json.dumps(reply).encode())

    def log_message(self, *_):
        pass


def ber(tag, *parts):
    content = b"".join(parts)
    length = bytes([len(content)]) if len(content) < 128 else b"\x82" + len(content).to_bytes(2, "big")
    return bytes([tag]) + length + content


def elements(data):
    while data:
        extra = data[1] & 127 if data[1] > 127 else 0
        start = 2 + extra
        end = start + (int.from_bytes(data[2:start], "big") if extra else data[1])
        yield data[0], data[start:end]
        data = data[end:]


START_TLS, ENROL, GET_KEYTAB = b"1.3.6.1.4.1.1466.20037", b"2.16.840.1.113730.3.8.10.3", b"2.16.840.1.113730.3.8.10.5"
BIND, SEARCH, EXTENDED = 0x60, 0x63, 0x77


def keytab_control():
    aes256 = ber(0x30, ber(0xA0, ber(2, b"\x12")), ber(0xA1, ber(4, os.urandom(32))))
    reply = ber(0xA2, ber(0x30, ber(2, b"\1"), ber(0x30, ber(0x30, ber(0xA0, aes256)))))
    return ber(0xA0, ber(0x30, ber(4, GET_KEYTAB), ber(4, reply)))


class Ldap(socketserver.BaseRequestHandler):
    def answer(self, tag, code, control=b""):
        result = ber(tag, ber(10, bytes([code])), ber(4), ber(4))
        self.request.sendall(ber(0x30, ber(2, self.number), result, control))

    def handle(self):
        fqdn = None
        while message := self.request.recv(65536):
            (_, self.number), (operation, body), *_ = elements(next(elements(message))[1])
            fields, hosts = [value for _, value in elements(body)], load()
            if operation == BIND:
                entries = {f"fqdn={name},cn=computers,cn=accounts,dc=lab,dc=test": name for name in hosts}
                name = entries.get(fields[1].decode())
                is_right = name and hosts[name].get("password") == fields[2].decode()
                fqdn = name if is_right and isinstance(self.request, ssl.SSLSocket) else None
                self.answer(BIND + 1, 0 if fqdn or not fields[1] else 49)
            elif operation == SEARCH:
                log("search")
                self.answer(SEARCH + 2, 32)
            elif operation != EXTENDED:
                return
            elif fields[0] == START_TLS:
                self.answer(EXTENDED + 1, 0)
                self.request = tls.wrap_socket(self.request, server_side=True)
            elif fqdn and fields == [ENROL, fqdn.encode()]:
                log("enrol", fqdn)
                self.answer(EXTENDED + 1, 0)
            elif fqdn and fields[0] == GET_KEYTAB and f"host/{fqdn}@LAB.TEST".encode() in fields[1]:
                log("keytab", fqdn)
                hosts[fqdn].update(keytab=True, password=None)
                save(hosts)
                self.answer(EXTENDED + 1, 0, keytab_control())
            else:
                self.answer(EXTENDED + 1, 50)


threading.Thread(target=socketserver.ThreadingTCPServer((address, 389), Ldap).serve_forever, daemon=True).start()
web = HTTPServer((address, 443), Web)
web.socket = tls.wrap_socket(web.socket, server_side=True)
web.serve_forever()

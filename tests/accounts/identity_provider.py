"""A small OpenID Connect provider on loopback. It checks the client's secret and PKCE."""

import base64
import hashlib
import json
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

CLIENT_ID = "karpweb"


class IdentityProvider(ThreadingHTTPServer):
    """Whoever asks is logged in as `person`. `id_token_only` is left out of userinfo."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.issuer = f"http://127.0.0.1:{self.server_port}"
        self.client_secret = secrets.token_hex(16)
        self.key = rsa.generate_private_key(65537, 2048)
        self.person, self.id_token_only, self.challenges = {}, {}, {}
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()

    def id_token(self):
        now = int(time.time())
        standard = {"iss": self.issuer, "aud": CLIENT_ID, "iat": now, "exp": now + 300}
        claims = standard | self.person | self.id_token_only
        return jwt.encode(claims, self.key, "RS256", headers={"kid": "1"})


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        provider, url = self.server, urlsplit(self.path)
        if url.path == "/authorize":
            query, code = dict(parse_qsl(url.query)), secrets.token_hex(8)
            provider.challenges[code] = query["code_challenge"]
            answer = urlencode({"code": code, "state": query["state"]})
            self.reply({}, 302, Location=f"{query['redirect_uri']}?{answer}")
        elif url.path == "/userinfo":
            self.reply(provider.person)
        elif url.path == "/keys":
            key = jwt.algorithms.RSAAlgorithm.to_jwk(provider.key.public_key(), as_dict=True)
            self.reply({"keys": [key | {"kid": "1", "alg": "RS256"}]})
        else:
            self.reply(
                {
                    "issuer": provider.issuer,
                    "authorization_endpoint": f"{provider.issuer}/authorize",
                    "token_endpoint": f"{provider.issuer}/token",
                    "userinfo_endpoint": f"{provider.issuer}/userinfo",
                    "jwks_uri": f"{provider.issuer}/keys",
                }
            )

    def do_POST(self):
        provider = self.server
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        digest = hashlib.sha256(form["code_verifier"].encode()).digest()
        proof = base64.urlsafe_b64encode(digest).rstrip(b"=").decode()
        is_client = form["client_secret"] == provider.client_secret
        if is_client and provider.challenges.pop(form["code"], None) == proof:
            self.reply({"access_token": secrets.token_hex(8), "id_token": provider.id_token()})
        else:
            self.reply({"error": "invalid_grant"}, 400)

    def reply(self, document, status=200, **headers):
        self.send_response(status)
        for name, value in ({"Content-Type": "application/json"} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def log_message(self, *args):
        pass

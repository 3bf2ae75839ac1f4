"""Serves an account's EC2, and the one call each of EKS and of Pricing that the tests need."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from botocore import xform_name

from tests.harness.ec2.instance_types import INSTANCE_TYPES, REGION
from tests.harness.ec2.protocol import Ec2Error, error_xml, parse_request, reply_xml
from tests.harness.processes import HOST

CLUSTER = "test"


class AwsServer(ThreadingHTTPServer):
    """Use it as a context manager. It fails on leaving if it met a call that it cannot answer."""

    def __init__(self, account):
        super().__init__((HOST, 0), _Handler)
        self.account, self.lock, self.faults = account, threading.Lock(), []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        assert not self.faults, f"The stand-in for AWS could not answer: {self.faults}"

    @property
    def environment(self):
        """Points every service of an AWS SDK here. Give it no other AWS_ variable."""
        return {
            "AWS_ENDPOINT_URL": f"http://{HOST}:{self.server_port}",
            "AWS_REGION": REGION,
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "NO_PROXY": HOST,
            "no_proxy": HOST,
        }


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == f"/clusters/{CLUSTER}":
            network = {"serviceIpv4Cidr": "127.96.0.0/16"}
            self._send_json({"cluster": {"name": CLUSTER, "kubernetesNetworkConfig": network}})
        else:
            self._fail(f"GET {self.path}")

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["X-Amz-Target"] == "AWSPriceListService.GetProducts":
            wanted = {each["Value"] for each in json.loads(body)["Filters"]}
            types = INSTANCE_TYPES.values() if "Compute Instance" in wanted else ()
            self._send_json({"PriceList": [json.dumps(each.product()) for each in types]})
            return
        try:
            action, request = parse_request(body)
            with self.server.lock:
                reply = reply_xml(action, getattr(self.server.account, xform_name(action))(request))
        except Ec2Error as error:
            self._send(400, error_xml(error))
        except Exception as error:
            self._fail(f"{body[:200]!r}: {error!r}")
        else:
            self._send(200, reply)

    def _fail(self, fault):
        self.server.faults.append(fault)
        self._send(400, error_xml(Ec2Error("InvalidAction", fault)))

    def _send_json(self, reply):
        self._send(200, json.dumps(reply).encode(), "application/json")

    def _send(self, status, body, content_type="text/xml"):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass

"""Where the API server is and how we prove who we are, from a kubeconfig or the pod's account."""

import base64
import json
import math
import os
import subprocess
import time
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import yaml

from karpweb.core.model.errors import ClusterError, ClusterUnavailable, InputError

PLUGIN_TIMEOUT_SECONDS = 20
# Files are read again this often, since tokens and certificates are rotated in place.
REREAD_SECONDS = 60
RENEW_EARLY_SECONDS = 30


class UnusableCredentials(InputError, ClusterError):
    """Credentials that cannot be loaded: bad input to a command, an outage to a server."""


@dataclass(frozen=True)
class Endpoint:
    """The API server's address and the TLS settings to reach it with."""

    server: str
    proxy: str | None = field(repr=False)
    # As urllib3 names them.
    tls: dict[str, str | None]

    @property
    def host(self) -> str:
        """The URL's host, without any login."""
        return urlsplit(self.server).netloc.rpartition("@")[2]


@dataclass(frozen=True)
class Credentials:
    endpoint: Endpoint
    authorization: str = field(repr=False)
    renew_at: float


def default_kubeconfig() -> str | None:
    """The kubeconfig that kubectl would use. None means the pod's own service account."""
    if named := os.environ.get("KUBECONFIG"):
        return named
    usual = Path("~/.kube/config").expanduser()
    in_cluster = "KUBERNETES_SERVICE_HOST" in os.environ
    return None if in_cluster and not usual.is_file() else str(usual)


def has_default_kubeconfig() -> bool:
    paths = default_kubeconfig()
    return paths is None or any(map(os.path.isfile, paths.split(os.pathsep)))


def load_credentials(kubeconfig: str | None, context: str | None) -> Credentials:
    # The package is imported only here and now, as that takes most of a second.
    from kubernetes.client import Configuration
    from kubernetes.config import ConfigException, load_incluster_config

    settings, renew_at = Configuration(), time.time() + REREAD_SECONDS
    settings.proxy = None
    source = kubeconfig or "the pod's service account"
    try:
        if kubeconfig is None:
            load_incluster_config(settings, try_refresh_token=False)
        else:
            renew_at = _load_kubeconfig(kubeconfig, context, settings) or renew_at
    except ConfigException as error:
        # The client names an entry by quoting all of it, credentials included.
        raise UnusableCredentials(str(error).partition("/{")[0], source=source) from None
    except OSError as error:
        raise UnusableCredentials(error.strerror or "cannot be read", source=source) from None
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError, RecursionError) as bad:
        raise UnusableCredentials(f"is not a valid kubeconfig{_hint(bad)}", source=source) from None
    tls = {
        "cert_reqs": "CERT_REQUIRED" if settings.verify_ssl else "CERT_NONE",
        "ca_certs": settings.ssl_ca_cert,
        "cert_file": settings.cert_file,
        "key_file": settings.key_file,
        "server_hostname": settings.tls_server_name,
    }
    authorization = settings.api_key.get("BearerToken", "").strip()
    if not (authorization.isascii() and authorization.isprintable()):
        raise UnusableCredentials("its token has characters that no token has", source=source)
    return Credentials(Endpoint(settings.host, settings.proxy, tls), authorization, renew_at)


def _hint(error: Exception) -> str:
    """Says what is wrong with a kubeconfig without quoting it, since it may hold a token."""
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f": bad YAML on line {error.problem_mark.line + 1}"
    if isinstance(error, UnicodeDecodeError):
        return f": it is not {error.encoding} text"
    return ""


def _load_kubeconfig(path: str, context: str | None, settings: Any) -> float | None:
    """Fills in `settings`, and returns when to renew what an exec plugin gave."""
    from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

    config = KubeConfigMerger(path).config
    if config is None:
        raise UnusableCredentials("no such kubeconfig", source=path)
    names = [each["name"] for each in config.value["contexts"]]
    chosen = context or config.value.get("current-context")
    if chosen not in names:
        problem = f"has no context {chosen!r}" if chosen else "has no current context"
        raise UnusableCredentials(f"{problem}; it has: {', '.join(names) or 'none'}", source=path)
    loader = KubeConfigLoader(config, chosen, config_base_path=None)
    chosen_names = loader.current_context["context"]
    cluster = config["clusters"].get_with_name(chosen_names["cluster"])["cluster"].value
    if not cluster.get("server", "").startswith(("https://", "http://")):
        raise UnusableCredentials("must start with https://", field="server", source=path)
    entry = config["users"].get_with_name(chosen_names.get("user", ""), safe=True)
    user = (entry.value.get("user") if entry else None) or {}
    renew_at = None
    if "as" in user:
        # Ignoring it would have us act with other rights than the file's author meant.
        raise UnusableCredentials("impersonation is not supported", field="as", source=path)
    if plugin := user.pop("exec", None):
        status = _run_plugin(plugin, cluster, Path(entry.path).absolute().parent)
        renew_at = _adopt(status, user)
    loader.load_and_set(settings)
    settings.proxy = settings.proxy or _proxy_from_environment(settings.host)
    if settings.proxy and not settings.proxy.startswith(("http://", "https://")):
        raise UnusableCredentials("only an HTTP proxy is supported", field="proxy-url", source=path)
    return renew_at


def _proxy_from_environment(server: str) -> str | None:
    """Finds the proxy by HTTPS_PROXY and NO_PROXY, and none for loopback, as kubectl does."""
    from requests.utils import get_environ_proxies

    address = urlsplit(server)
    if address.hostname in ("localhost", "127.0.0.1", "::1"):
        return None
    proxy = get_environ_proxies(server).get(address.scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _run_plugin(plugin: dict[str, Any], cluster: dict[str, Any], folder: Path) -> dict[str, str]:
    """Runs an exec plugin. The client's own runner has no timeout and ignores a failure."""
    spec: dict[str, Any] = {"interactive": False}
    if plugin.get("provideClusterInfo"):
        extensions = {each["name"]: each["extension"] for each in cluster.get("extensions") or []}
        spec["cluster"] = cluster | {"config": extensions.get("client.authentication.k8s.io/exec")}
    request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    environment = os.environ | {each["name"]: each["value"] for each in plugin.get("env") or []}
    environment["KUBERNETES_EXEC_INFO"] = json.dumps(request, default=str)
    name = plugin["command"]
    try:
        output = subprocess.run(
            [folder / name if os.sep in name else name, *(plugin.get("args") or [])],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=PLUGIN_TIMEOUT_SECONDS,
            check=True,
        ).stdout
        status: dict[str, str] = json.loads(output)["status"]
        if status.get("token") or status["clientCertificateData"]:
            return status
        problem = "gave no credentials"
    except OSError as error:
        problem = f"cannot be started: {error.strerror}"
    except subprocess.TimeoutExpired:
        problem = f"did not finish in {PLUGIN_TIMEOUT_SECONDS} seconds"
    except subprocess.CalledProcessError as error:
        # What it printed stays out of our pages and logs.
        problem = f"exited with {error.returncode}; kubectl with the same kubeconfig will show why"
    except (ValueError, KeyError, TypeError, AttributeError):
        problem = "gave no credentials"
    raise ClusterUnavailable(f"The credential plugin {Path(name).name} {problem}")


def _adopt(status: dict[str, str], user: dict[str, Any]) -> float:
    if status.get("token"):
        user["token"] = status["token"]
    if status.get("clientCertificateData"):
        for ours, theirs in (("certificate", "clientCertificateData"), ("key", "clientKeyData")):
            user[f"client-{ours}-data"] = base64.b64encode(status[theirs].encode()).decode()
    if not status.get("expirationTimestamp"):
        return math.inf  # good until the server refuses it
    expires_at, now = datetime.fromisoformat(status["expirationTimestamp"]).timestamp(), time.time()
    return expires_at - min(RENEW_EARLY_SECONDS, (expires_at - now) / 2)

"""Registering a cluster with its prices and policies, as `up`, `demo` and `setup` do."""

import argparse
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from django.conf import settings
from django.db import transaction

from apps.accounts import audit, users
from apps.accounts.arguments import command_line_actor
from apps.accounts.models import AuditEntry, User
from apps.accounts.roles import Grant, Role
from apps.capacity import refreshing
from apps.capacity.prices import load_catalog_file
from apps.clusters.identity import refuse_duplicate
from apps.clusters.models import DEFAULT_CLUSTER, Cluster
from apps.clusters.registry import register_cluster
from apps.clusters.services import load_catalog
from apps.operations.launch import Login
from apps.policies.services import adopt_waiting_policies, apply_file
from karpweb.core.model.errors import ClusterUnavailable, InputError
from karpweb.files.catalogs import read_catalog
from karpweb.files.policies import read_policies
from karpweb.kube.credentials import default_kubeconfig, load_credentials

DEMO_USER = "demo"


def add_cluster_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--kubeconfig", metavar="FILE", help="default: as kubectl; in a pod, its service account"
    )
    parser.add_argument("--context", help="default: the kubeconfig's current context")
    parser.add_argument("--in-cluster", action="store_true", help="use the pod's account")
    parser.add_argument(
        "--catalog", metavar="FILE", type=Path, help="prices, or aws-list; default: Karpenter's"
    )
    parser.add_argument("--policy", metavar="FILE", type=Path, help="policies, applied each time")


@dataclass(frozen=True)
class ClusterSetup:
    name: str
    # The `connection`, `kubeconfig` and `context` by which the cluster is reached.
    address: dict[str, str]
    context_was_named: bool
    catalog: Path | None
    policy: Path | None


def read_setup(options: dict[str, Any]) -> ClusterSetup:
    """Reads every file, so that a bad one is refused before anything is stored."""
    if options["in_cluster"] and (options["kubeconfig"] or options["context"]):
        raise InputError("takes no kubeconfig or context", field="--in-cluster")
    for option, read in (("catalog", read_catalog), ("policy", read_policies)):
        # A pipe can be read only once, so it is checked as it is stored.
        if (path := options[option]) and not (path.is_fifo() or str(path) == "-"):
            read(path)
    kubeconfig = None if options["in_cluster"] else options["kubeconfig"] or default_kubeconfig()
    # A credential plugin may work later. The observer reports it until then.
    with suppress(ClusterUnavailable):
        load_credentials(kubeconfig, options["context"])
    paths = [Path(part).absolute() for part in (kubeconfig or "").split(os.pathsep) if part]
    address = {
        "connection": "kubeconfig" if paths else "in-cluster",
        "kubeconfig": os.pathsep.join(map(str, paths)),
        "context": options["context"] or _current_context(paths),
    }
    name, context_was_named = options.get("cluster", DEFAULT_CLUSTER), bool(options["context"])
    return ClusterSetup(name, address, context_was_named, options["catalog"], options["policy"])


def _current_context(kubeconfigs: list[Path]) -> str:
    """The current context's name. We store it, so `kubectl config use-context` cannot move us."""
    documents = (yaml.safe_load(path.read_bytes()) or {} for path in kubeconfigs if path.is_file())
    return next((str(name) for each in documents if (name := each.get("current-context"))), "")


def set_up_cluster(setup: ClusterSetup, say: Callable[[str], None]) -> None:
    refuse_duplicate(setup.name, **setup.address)
    _store_setup(setup, say)


@transaction.atomic
def _store_setup(setup: ClusterSetup, say: Callable[[str], None]) -> None:
    actor, context = command_line_actor(), setup.address["context"]
    before = Cluster.objects.filter(name=setup.name).first()
    if before and before.is_simulated:
        _discard_demo(before)
        say("Discarded the demo's simulated cluster, with its policies, history and login.")
    elif before and before.context not in ("", context) and not setup.context_was_named:
        raise InputError(
            f"cluster {setup.name!r} was set up with context {before.context!r}, and the current "
            f"one is {context!r}; name the one that its stored policies should act on",
            field="--context",
        )
    cluster = register_cluster(setup.name, **setup.address)
    adopt_waiting_policies(cluster)
    if before is None or before.address != cluster.address:
        details = {"connection": cluster.connection, "context": cluster.context}
        audit.record(actor, "cluster.register", cluster, cluster=cluster.name, details=details)
    if setup.catalog:
        load_catalog_file(cluster, setup.catalog, actor=actor)
    if setup.policy:
        apply_file(setup.policy, actor=actor, cluster=cluster.name)


def report_prices(name: str, say: Callable[[str], None]) -> None:
    """Looks for Karpenter's prices if there is no source, and says where list prices are from."""
    cluster = Cluster.objects.get(name=name)
    if cluster in refreshing.unpriced_clusters():
        say(refreshing.discover_source(cluster))
    elif listed := load_catalog(cluster).list_prices:
        say(str(listed))


def _discard_demo(cluster: Cluster) -> None:
    """Delete the demo's data, whose policy and history must not pass for a real cluster's."""
    AuditEntry.objects.filter(cluster=cluster.name).delete()
    User.objects.filter(username=DEMO_USER, single_sign_on=False).delete()
    cluster.delete()


def set_up_demo(say: Callable[[str], None]) -> None:
    # Imported late, so that `up` and `setup` need not load the simulation.
    from apps.replays.demo import prepare_demo

    if Cluster.objects.exclude(connection=Cluster.Connection.SIMULATED).exists():
        raise InputError(
            "this database manages a real cluster, which the demo must not touch; "
            f"use another folder than {settings.DATA_DIR}",
            field="KARPWEB_DATA_DIR",
        )
    if not Cluster.objects.exists():
        say("Simulating a week of history for the demo...")
    prepare_demo()


def demo_login() -> Login:
    """Give the demo's user a new password, since the old one cannot be read back."""
    password, actor = users.generate_password(), command_line_actor()
    if user := User.objects.filter(username=DEMO_USER).first():
        users.update_user(user, actor=actor, password=password, is_active=True)
    else:
        users.create_user(DEMO_USER, password, [Grant(Role.ADMIN)], actor=actor)
    return Login(DEMO_USER, password)


def admin_login() -> Login:
    if admins := users.local_admins():
        return Login(admins[0].username, None)
    name, password = users.free_username("admin"), users.generate_password()
    users.create_user(name, password, [Grant(Role.ADMIN)], actor=command_line_actor())
    return Login(name, password)

"""One person's edit of a policy: check it, review it, then save exactly what was reviewed."""

import hashlib
import json
from typing import Any

from django.db.models import QuerySet
from django.http import QueryDict
from django.utils import timezone

from apps.accounts.access import Access
from apps.clusters.models import Cluster
from apps.dashboard.policy_forms import PolicyForm, form_data, with_windows_edited
from apps.policies.models import PolicyRevision
from apps.policies.services import (
    FieldChange,
    WindowPreview,
    changes_between,
    preview_windows,
    require_right_to_save,
    revision_of,
    revisions_serving,
    rotation_warnings,
    save_policy,
)
from karpweb.core.model.caching import cached_property
from karpweb.core.model.errors import InputError
from karpweb.core.policy import DEFAULT_POLICY, Mode, Policy
from karpweb.core.policy.documents import dump_resource, dump_settings, parse_settings
from karpweb.files.policies import as_yaml
from karpweb.files.reading import parse_documents

HISTORY_LENGTH = 10


class PolicyEditor:
    def __init__(self, cluster: Cluster, nodepool: str, posted: QueryDict | None) -> None:
        self.cluster, self.nodepool = cluster, nodepool
        self.current = revision_of(cluster, nodepool)
        self.current_number = self.current.number if self.current else 0
        self.row = cluster.policies.filter(nodepool=nodepool).first()
        # The policies of other names whose selectors reach the pool.
        self.selecting = [] if self.current else revisions_serving(cluster).get(nodepool, [])
        self.current_spec = _spec_of(self.current)
        if len(self.selecting) == 1:
            self.current_spec = _spec_of(self.selecting[0]) | {"nodePoolSelector": None}
        # What others saved since the edit began, once `rebase` has taken it in.
        self.concurrent_changes: list[FieldChange] | None = None
        if posted is None:
            self.base_number, data = self.current_number, form_data(self.current_spec)
        else:
            self.base_number, data = _number(posted.get("revision")), with_windows_edited(posted)
            data.setdefault("apiVersion", self.current_spec["apiVersion"])
        self.form = PolicyForm(data)

    @property
    def spec(self) -> dict[str, Any] | None:
        policy = self.form.policy
        return None if policy is None else dump_settings(policy)

    @property
    def changes(self) -> list[FieldChange]:
        if (spec := self.spec) is None:
            return []
        return changes_between(self._spec_at(self.base_number), spec)

    @property
    def is_owned(self) -> bool:
        return self.row is not None and self.row.is_owned

    @property
    def resource_yaml(self) -> str:
        """The form's policy, to commit in place of the resource that owns it."""
        policy = self.form.policy
        return as_yaml([dump_resource(self.nodepool, policy)]) if policy else ""

    @property
    def fingerprint(self) -> str:
        """A hash of the values under review, so that only reviewed values are saved."""
        return hashlib.sha256(json.dumps([self.base_number, self.spec]).encode()).hexdigest()

    @property
    def windows(self) -> WindowPreview | None:
        if (parsed := self.form.valid_windows) is None:
            return None
        mode = Mode.OBSERVE if self.form.data.get("mode") == Mode.OBSERVE else Mode.DRIVE
        return preview_windows(Policy(mode=mode, windows=tuple(parsed)), timezone.now().timestamp())

    @property
    def warnings(self) -> list[str]:
        return list(rotation_warnings(self.form.policy)) if self.form.policy else []

    @cached_property
    def history(self) -> list[tuple[PolicyRevision, list[FieldChange]]]:
        newest = list(self._revisions()[: HISTORY_LENGTH + 1])
        before = [*newest[1:], None]
        return [
            (revision, changes_between(_spec_of(earlier) if earlier else None, _spec_of(revision)))
            for revision, earlier in zip(newest[:HISTORY_LENGTH], before, strict=False)
        ]

    def restore(self, number: str) -> None:
        """Fills the form from an earlier revision. Nothing is saved."""
        if earlier := self._revisions().filter(number=_number(number)).first():
            self.form = PolicyForm(form_data(_spec_of(earlier)))

    def set_fields(self, assignments: list[str]) -> None:
        """Fills the form with changes such as `singleReplica:surge`. Nothing is saved."""
        settings = dict(self.spec or self.current_spec)
        for assignment in assignments:
            name, _, text = (part.strip() for part in assignment.partition(":"))
            if not (name and text):
                raise InputError("write field:value, such as singleReplica:surge", field="set")
            values = parse_documents(f"value: {text}".encode(), name)
            if len(values) != 1 or len(values[0]) != 1:
                raise InputError("give one value", field=name)
            settings[name] = values[0]["value"]
        self.form = PolicyForm(form_data(dump_settings(parse_settings(settings))))

    @property
    def move_to_v2(self) -> list[FieldChange]:
        """Lists what a move to v2 changes: the version, and each field still at its v1 default."""
        saved = self.current_spec
        if saved["apiVersion"] == DEFAULT_POLICY.api_version:
            return []
        v1, v2 = dump_settings(Policy()), dump_settings(DEFAULT_POLICY)
        return changes_between(saved, {name: v2[name] for name in v1 if saved[name] == v1[name]})

    def rebase(self) -> None:
        """Applies this edit's changes to whatever was saved in the meantime."""
        if self.base_number == self.current_number or self.spec is None:
            return
        theirs = self.current_spec
        mine = {it.field: _merged(it.before, it.after, theirs[it.field]) for it in self.changes}
        self.concurrent_changes = changes_between(self._spec_at(self.base_number), theirs)
        self.base_number = self.current_number
        self.form = PolicyForm(form_data(theirs | mine))

    def save(self, access: Access) -> PolicyRevision:
        policy, actor = parse_settings(self.form.cleaned_data), access.actor
        require_right_to_save(access, self.cluster.name, self.nodepool, policy)
        return save_policy(
            self.cluster, self.nodepool, policy, actor=actor, expected_revision=self.base_number
        )

    def _spec_at(self, number: int) -> dict[str, Any]:
        if number == self.current_number:
            return self.current_spec
        return _spec_of(self._revisions().filter(number=number).first())

    def _revisions(self) -> QuerySet[PolicyRevision]:
        ours = {"policy__cluster": self.cluster, "policy__nodepool": self.nodepool}
        return PolicyRevision.objects.filter(**ours)


def _merged(base: Any, mine: Any, theirs: Any) -> Any:
    """A list, such as the windows, keeps what either person added and loses what either removed."""
    if not isinstance(mine, list):
        return mine
    kept = [item for item in mine if item in theirs or item not in base]
    return kept + [item for item in theirs if item not in base and item not in mine]


def _spec_of(revision: PolicyRevision | None) -> dict[str, Any]:
    return dump_settings(revision.resolved if revision else DEFAULT_POLICY)


def _number(text: str | None) -> int:
    return int(text) if text and text.isdecimal() and len(text) < 10 else 0

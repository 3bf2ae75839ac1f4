from typing import Any

from django import forms
from msgspec.structs import replace

from apps.replays.models import Replay
from apps.replays.services import ReplayRequest
from karpweb.core.model.errors import InputError
from karpweb.core.policy import Mode
from karpweb.core.policy.documents import parse_document, parse_spec
from karpweb.files.reading import errors_in, parse_documents
from karpweb.files.traces import MAX_TRACE_BYTES, TraceOptions, parse_trace
from karpweb.simulation.replay import variants
from karpweb.simulation.replay.recommend import DEFAULT_COST_TOLERANCE_PERCENT
from karpweb.simulation.scenarios.library import SCENARIOS

MAX_SEED = 2**31 - 1
_MOMENT = forms.DateTimeInput(attrs={"type": "datetime-local"}, format="%Y-%m-%dT%H:%M")


class ReplayForm(forms.Form):
    goal = forms.ChoiceField(choices=Replay.Goal)
    demand = forms.ChoiceField(
        label="Demand",
        choices=[
            ("history", "This cluster's recorded history"),
            *((name, f"{name}: {each.summary}") for name, each in SCENARIOS.items()),
            ("trace", "A CSV of replicas or request rates"),
        ],
    )
    nodepool = forms.ChoiceField()
    start = forms.DateTimeField(label="From", required=False, widget=_MOMENT)
    end = forms.DateTimeField(label="Until", required=False, widget=_MOMENT)
    trace = forms.FileField(
        label="CSV file",
        required=False,
        help_text="A timestamp column, and one of replicas or of request rates.",
    )
    peak_pods = forms.IntegerField(
        label="Pods at the peak",
        required=False,
        min_value=1,
        initial=TraceOptions.peak_pods,
        help_text="For request rates.",
    )
    seed = forms.IntegerField(required=False, min_value=0, max_value=MAX_SEED, initial=1)
    draft = forms.CharField(
        label="A policy to try",
        required=False,
        max_length=64 * 1024,
        widget=forms.Textarea(attrs={"rows": 6, "class": "mono", "spellcheck": "false"}),
        help_text="For Compare: policy documents as YAML. A spec alone has the v1 defaults. "
        "Without a mode, it is played in drive mode.",
    )
    cost_tolerance_percent = forms.FloatField(
        label="Cost tolerance, %",
        required=False,
        min_value=0,
        max_value=1000,
        initial=DEFAULT_COST_TOLERANCE_PERCENT,
        help_text="For Recommend: how much more than Karpenter's default it may cost.",
    )

    def __init__(self, *args: Any, nodepools: list[str], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        choices = [(name, name) for name in nodepools]
        self.fields["nodepool"] = forms.ChoiceField(
            label="NodePool",
            choices=[*choices, ("", "Every pool")],
            required=False,
            initial="default" if "default" in nodepools else next(iter(nodepools), ""),
        )

    def clean(self) -> None:
        given = self.cleaned_data
        given |= {"series": [], "drafts": [], "notes": []}
        for field, read in (("trace", self._read_trace), ("draft", self._read_drafts)):
            try:
                if field in given:
                    read(given)
            except InputError as error:
                self.add_error(field, str(error))

    def request(self) -> ReplayRequest:
        given = self.cleaned_data
        demand = given["demand"]
        plain = ("goal", "nodepool", "start", "end", "seed", "cost_tolerance_percent")
        return ReplayRequest(
            source=Replay.Source.SCENARIO if demand in SCENARIOS else demand,
            scenario=given["trace"].name if demand == Replay.Source.TRACE else demand,
            trace=given["series"],
            **{key: given[key] for key in (*plain, "drafts", "notes") if given[key] is not None},
        )

    def _read_trace(self, given: dict[str, Any]) -> None:
        if given.get("demand") != Replay.Source.TRACE:
            return
        if (upload := given["trace"]) is None:
            raise InputError("Choose a file.")
        options = TraceOptions(peak_pods=given.get("peak_pods") or TraceOptions.peak_pods)
        given["series"] = parse_trace(upload.read(MAX_TRACE_BYTES + 1), upload.name, options).series

    def _read_drafts(self, given: dict[str, Any]) -> None:
        if given.get("goal") == Replay.Goal.RECOMMEND:
            return
        documents = parse_documents(given["draft"].encode(), "")
        for number, document in enumerate(documents, 1):
            name = "draft" if len(documents) == 1 else f"draft {number}"
            is_whole = isinstance(document, dict) and "kind" in document
            with errors_in(name):
                policy = parse_document(document).policy if is_whole else parse_spec(document)
            # The default, observe, would play none of the draft's settings.
            if (document.get("spec") or {} if is_whole else document).get("mode") is None:
                policy = replace(policy, mode=Mode.DRIVE)
                given["notes"].append(f"{name} sets no mode, so it is played in drive mode.")
            given["drafts"].append(variants.of_policy(name, policy))

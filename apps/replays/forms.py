from typing import Any

from django import forms

from apps.replays.models import Replay
from apps.replays.services import USUAL_VARIANTS, ReplayRequest
from karpweb.core.model.errors import InputError
from karpweb.core.policy.documents import parse_document, parse_spec
from karpweb.files.reading import parse_documents
from karpweb.files.traces import MAX_TRACE_BYTES, TraceOptions, parse_trace
from karpweb.simulation.replay import variants
from karpweb.simulation.replay.recommend import DEFAULT_COST_TOLERANCE_PERCENT
from karpweb.simulation.replay.variants import PolicyVariant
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
        help_text="For Compare: a policy document as YAML. A spec alone has the v1 defaults.",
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

    def request(self) -> ReplayRequest:
        """Builds the request. Raises InputError for a bad file or policy."""
        given = self.cleaned_data
        is_scenario, upload = given["demand"] in SCENARIOS, given["trace"]
        trace, name = [], given["demand"]
        if given["demand"] == Replay.Source.TRACE:
            if upload is None:
                raise InputError("choose a file", field="trace")
            options = TraceOptions(peak_pods=given["peak_pods"] or TraceOptions.peak_pods)
            trace = parse_trace(upload.read(MAX_TRACE_BYTES + 1), upload.name, options).series
            name = upload.name
        plain = ("goal", "nodepool", "start", "end", "seed", "cost_tolerance_percent")
        return ReplayRequest(
            source=Replay.Source.SCENARIO if is_scenario else given["demand"],
            scenario=name,
            trace=trace,
            variants=self._variants(),
            **{key: given[key] for key in plain if given[key] is not None},
        )

    def _variants(self) -> list[PolicyVariant]:
        draft = self.cleaned_data["draft"]
        documents = parse_documents(draft.encode(), "A policy to try") if draft else []
        if self.cleaned_data["goal"] == Replay.Goal.RECOMMEND or not documents:
            return []
        entries = list(USUAL_VARIANTS)
        for number, document in enumerate(documents, 1):
            is_whole = isinstance(document, dict) and "kind" in document
            policy = parse_document(document).policy if is_whole else parse_spec(document)
            name = "draft" if len(documents) == 1 else f"draft {number}"
            entries.append(variants.of_policy(name, policy))
        return entries

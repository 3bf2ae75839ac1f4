"""The policy editor's form. It reads values with the parser of policy files."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from django import forms
from django.http import QueryDict
from django.utils import timezone

from karpweb.core.model.errors import InputError
from karpweb.core.policy import DEFAULTS, Policy, Window, windows
from karpweb.core.policy.documents import parse_settings, parse_spec, parse_version
from karpweb.core.policy.schema import FIELDS, GROUPS, Field
from karpweb.core.policy.values import REFUSED
from karpweb.core.policy.window_spec import MAX_WINDOWS
from karpweb.files.reading import parse_documents
from karpweb.forms import as_sentence

Spec = Mapping[str, Any]

SETTINGS = tuple(field for field in FIELDS if field.kind.name != "windows")
WINDOW_PRESETS = {
    "off-hours": "Weekday nights",
    "weekend": "Weekends",
    "freeze": "Freeze between dates",
}
_UNITS = {"percent": " (%)", "USD": " (USD)"}


class WindowForm(forms.Form):
    """One window. Its key stays the same while other windows are added and removed."""

    def __init__(self, data: QueryDict, key: str) -> None:
        super().__init__(data, prefix=f"window-{key}", use_required_attribute=False)
        self.key = key
        self.window: Window | None = None
        actions = [("allow", "Allow"), ("deny", "Deny")]
        self.fields["action"] = forms.ChoiceField(choices=actions)
        if self.add_prefix("from") in data:
            for name in ("from", "until"):
                is_exact = len(str(data.get(self.add_prefix(name), ""))) > len("2027-01-31T00:00")
                widget = forms.TextInput({"type": "text" if is_exact else "datetime-local"})
                self.fields[name] = forms.CharField(widget=widget)
        else:
            self.fields["schedule"] = forms.CharField(label="Starts (cron)")
            self.fields["duration"] = forms.CharField(label="Lasts")
        zones = forms.TextInput({"list": "time-zones"})
        self.fields["timeZone"] = forms.CharField(label="Time zone", widget=zones, required=False)

    def clean(self) -> None:
        if self.errors:
            return
        self.cleaned_data["timeZone"] = self.cleaned_data["timeZone"] or None
        if policy := _parse_for(self, {"windows": [self.cleaned_data]}):
            (self.window,) = policy.windows

    @property
    def in_words(self) -> str:
        return windows.describe(self.window) if self.window else ""


class PolicyForm(forms.Form):
    """The fields of a policy. It is always bound: see `form_data`."""

    def __init__(self, data: QueryDict) -> None:
        super().__init__(data, use_required_attribute=False)
        self.defaults = DEFAULTS[parse_version(data["apiVersion"])]
        self.fields["apiVersion"] = forms.CharField(widget=forms.HiddenInput)
        self.fields.update({field.name: _form_field(field, self.defaults) for field in SETTINGS})
        self.windows = [WindowForm(data, key) for key in _window_keys(data)]

    def clean(self) -> None:
        typed = {
            field.name: _typed(field, self.cleaned_data[field.name], self.defaults)
            for field in SETTINGS
            if field.name in self.cleaned_data
        }
        if self.valid_windows is None:
            self.add_error(None, "A window needs correcting.")
        else:
            typed["windows"] = [window.cleaned_data for window in self.windows]
        self.cleaned_data.update(typed)
        for name, value in typed.items():
            _parse_for(self, {name: value})

    @property
    def policy(self) -> Policy | None:
        return parse_settings(self.cleaned_data) if self.is_valid() else None

    @property
    def valid_windows(self) -> list[Window] | None:
        parsed = [form.window for form in self.windows if form.is_valid() and form.window]
        return parsed if len(parsed) == len(self.windows) else None

    def groups(self) -> Iterator[tuple[str, list[forms.BoundField]]]:
        for title, fields in GROUPS.items():
            yield title, [self[field.name] for field in fields if field in SETTINGS]


def form_data(spec: Spec) -> QueryDict:
    """Turns the settings of a policy into what a browser would send."""
    data = QueryDict(mutable=True)
    data["apiVersion"] = spec["apiVersion"]
    for field in SETTINGS:
        value = spec[field.name]
        if field.kind.name == "selector" and value is not None:
            data[field.name] = json.dumps(value)
        elif field.kind.name == "list":
            data[field.name] = ", ".join(value)
        elif value is not None and value is not False:
            data[field.name] = str(value)
    for window in spec["windows"]:
        _append_window(data, window if "schedule" in window else _for_inputs(window))
    return data


def with_windows_edited(posted: QueryDict) -> QueryDict:
    """Returns the posted form after its `add_window` or `remove_window`, if it has one."""
    data = posted.copy()
    data.setlist("window", [key for key in _window_keys(data) if key != data.get("remove_window")])
    if (preset := data.get("add_window")) in WINDOW_PRESETS:
        window = _preset(str(preset))
        keys = _window_keys(data)
        present = ({name: data.get(f"window-{key}-{name}", "") for name in window} for key in keys)
        if window not in present:
            _append_window(data, window)
    return data


def _window_keys(data: QueryDict) -> list[str]:
    keys = dict.fromkeys(key for key in data.getlist("window") if re.fullmatch(r"[0-9]{1,6}", key))
    # One too many is kept, so that the format refuses it in its own words.
    return list(keys)[: MAX_WINDOWS + 1]


def _append_window(data: QueryDict, window: Spec) -> None:
    key = str(max(map(int, _window_keys(data)), default=0) + 1)
    data.appendlist("window", key)
    for name, value in window.items():
        data[f"window-{key}-{name}"] = value


def _preset(name: str) -> dict[str, str]:
    zone = {"timeZone": str(timezone.get_current_timezone())}
    if name == "freeze":
        days = (f"{timezone.localdate() + timedelta(days=ahead)}T00:00" for ahead in (1, 2))
        return {"action": "deny", **dict(zip(("from", "until"), days, strict=True)), **zone}
    schedule, duration = ("0 22 * * 1-5", "8h") if name == "off-hours" else ("0 0 * * 6", "2d")
    return {"action": "allow", "schedule": schedule, "duration": duration, **zone}


def _for_inputs(window: Spec) -> Spec:
    """Writes a fixed window's times for date inputs, where its zone implies their offsets."""
    if "timeZone" not in window:
        return window
    clock, shown = windows.zone_named(window["timeZone"]), dict(window)
    for name in ("from", "until"):
        moment = datetime.fromisoformat(window[name]).astimezone(clock)
        if not (moment.fold or moment.second or moment.microsecond):
            shown[name] = f"{moment:%Y-%m-%dT%H:%M}"
    return shown


def _form_field(field: Field, defaults: Policy) -> forms.Field:
    label = field.name + _UNITS.get(field.kind.name, "")
    text = field.help.replace("With never", "Left empty")
    if field.kind.name == "boolean":
        return forms.BooleanField(label=label, help_text=text, required=False)
    if field.kind.name == "selector":
        text += " Such as {matchLabels: {team: shop}}, or {} for all."
    if (default := field.dump(defaults)) not in (None, []):
        text += f" Default:\N{NO-BREAK SPACE}{default}."
    if field.kind.choices:
        choices = [(choice, choice) for choice in field.kind.choices]
        return forms.ChoiceField(label=label, help_text=text, choices=choices)
    blank = default if field.kind.when_null is REFUSED else "off"
    widget = forms.TextInput({"placeholder": blank, "autocomplete": "off", "spellcheck": "false"})
    return forms.CharField(label=label, help_text=text, required=False, widget=widget)


def _typed(field: Field, value: Any, defaults: Policy) -> Any:
    """Turns what was typed into the value that a file would hold."""
    if field.kind.name == "list":
        return value.replace(",", " ").split()
    if field.kind.name == "selector" and value:
        # What is not YAML stays text, which the policy's parser then refuses in its own words.
        with suppress(InputError, ValueError):
            (value,) = parse_documents(value.encode(), field.name)
    if value == "" and field.kind.when_null is REFUSED:
        return field.dump(defaults)
    return None if value in ("", "off", "null") else value


def _parse_for(form: forms.Form, spec: Spec) -> Policy | None:
    """Parses a spec, and shows any error as a sentence at the form's field."""
    try:
        return parse_spec(spec)
    except InputError as error:
        names = [part.partition("[")[0] for part in error.field.split(".")]
        name = next((it for it in names[::-1] if it in form.fields), None)
        form.add_error(name, as_sentence(error.cause))
        return None

from django import forms

from apps.accounts.roles import Grant, Role, make_grant

LIFETIMES = [("7d", "7 days"), ("30d", "30 days"), ("90d", "90 days"), ("365d", "1 year")]


def _limit(label: str) -> forms.CharField:
    return forms.CharField(
        label=label,
        required=False,
        max_length=2000,
        help_text="Names, separated by commas",
        widget=forms.TextInput({"placeholder": "all"}),
    )


class GrantForm(forms.Form):
    field_order = ["name", "username"]

    role = forms.ChoiceField(choices=Role.choices)
    clusters = _limit("Clusters")
    nodepools = _limit("NodePools")

    def grant(self) -> Grant:
        fields = self.cleaned_data
        limits = (fields[name].replace(",", " ").split() for name in ("clusters", "nodepools"))
        return make_grant(fields["role"], *limits)


class TokenForm(GrantForm):
    name = forms.CharField(max_length=100, help_text="Shown in the audit trail")
    expires_in = forms.ChoiceField(choices=[*LIFETIMES, ("never", "Never")], initial="365d")


class UserForm(GrantForm):
    username = forms.CharField(max_length=150)


class PasswordForm(forms.Form):
    current = forms.CharField(label="Current password", strip=False, widget=forms.PasswordInput)
    password = forms.CharField(
        label="New password",
        strip=False,
        max_length=200,
        help_text="At least 12 characters",
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
    )

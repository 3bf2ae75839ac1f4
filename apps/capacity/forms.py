from django import forms

from apps.capacity.models import PriceSource


class DemandForm(forms.Form):
    nodes = forms.IntegerField(initial=10, min_value=1)
    vcpu = forms.FloatField(label="vCPU each, at least", initial=4)
    memory_gib = forms.FloatField(label="GiB each, at least", initial=8, required=False)
    arch = forms.ChoiceField(
        label="Architecture", initial="amd64", choices=[("amd64", "amd64"), ("arm64", "arm64")]
    )
    instance_types = forms.CharField(
        label="Only these types", required=False, max_length=2000, help_text="m5.xlarge, c5.xlarge"
    )
    priorities = forms.CharField(
        required=False, max_length=2000, help_text="Types, most wanted first."
    )
    fleet = forms.CharField(
        label="Your own fleet",
        required=False,
        max_length=2000,
        help_text="Priced alongside: m5.xlarge=6, c5.xlarge=4",
    )


class UploadForm(forms.Form):
    file = forms.FileField(
        help_text="A catalog CSV, a saved AWS CLI reply, Spot Advisor data or kwok's list. It "
        "overrules earlier files, and replaces one of the same name."
    )


class RemoteSourceForm(forms.Form):
    kind = forms.ChoiceField(
        label="Source",
        choices=[
            (PriceSource.Kind.KARPENTER, "Karpenter's metrics (needs no AWS credentials)"),
            (PriceSource.Kind.AWS, "The AWS APIs (also reservations)"),
        ],
    )
    location = forms.CharField(
        label="URL or region",
        help_text="For Karpenter, its metrics URL or auto. For AWS, such as us-east-1.",
    )


class DiscountForm(forms.Form):
    percent = forms.FloatField(label="Percent off")
    family = forms.CharField(required=False, help_text="Such as m5. Empty: the whole account.")
    commitment_usd_per_hour = forms.FloatField(
        label="Commitment, USD an hour", required=False, help_text="Empty: no limit."
    )

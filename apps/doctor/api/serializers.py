from rest_framework import serializers

from apps.doctor.examination import Report
from karpweb.core.doctor import Finding, Severity


class FindingSerializer(serializers.Serializer[Finding]):
    severity = serializers.ChoiceField([severity.value for severity in Severity])
    code = serializers.CharField(help_text="Stable, unlike the message.")
    message = serializers.CharField()
    object = serializers.CharField(allow_blank=True)
    command = serializers.CharField(allow_blank=True, help_text="What to run next, if anything.")


class DoctorReportSerializer(serializers.Serializer[Report]):
    cluster = serializers.CharField(allow_null=True)
    checked_at = serializers.DateTimeField()
    healthy = serializers.BooleanField(help_text="No finding is a problem.")
    findings = FindingSerializer(many=True, help_text="The most severe first.")

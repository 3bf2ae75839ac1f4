"""One AWS account's EC2, with a method for each action that it answers.

It has one VPC and one cluster, so it ignores filters. A fleet takes its cheapest override.
"""

from itertools import count
from typing import NamedTuple

from tests.harness.ec2.instance_types import INSTANCE_TYPES, ZONE_IDS, ZONE_WITHOUT_SUBNET
from tests.harness.ec2.protocol import Ec2Error
from tests.harness.fields import timestamp

IMAGES = {"ami-00000000000000001": "x86_64", "ami-00000000000000002": "arm64"}
SUBNETS = {zone: f"subnet-{zone[-1] * 17}" for zone in ZONE_IDS if zone != ZONE_WITHOUT_SUBNET}
SECURITY_GROUP = {"GroupId": "sg-00000000000000001", "GroupName": "nodes"}
VPC = "vpc-00000000000000001"


class Fleet(NamedTuple):
    """One call of CreateFleet."""

    capacity_type: str
    #: Each as (instance type, zone).
    offerings: set
    #: The codes of the errors that it returned.
    errors: set


class Account:
    def __init__(self):
        #: EC2 has no capacity in an offering for which this is true.
        self.lacks_capacity = lambda instance_type, zone: False
        self.fleets = []
        #: The running ones by id, as DescribeInstances gives them.
        self.instances = {}
        self._reservations, self._templates, self._serial = {}, {}, count(1)

    def add_reservation(self, instance_type, zone, slots):
        name = self._new_id("cr")
        self._reservations[name] = {
            "CapacityReservationId": name,
            "OwnerId": "111122223333",
            "InstanceType": instance_type,
            "AvailabilityZone": zone,
            "TotalInstanceCount": slots,
            "InstancePlatform": "Linux/UNIX",
            "InstanceMatchCriteria": "targeted",
            "ReservationType": "default",
            "State": "active",
        }
        return name

    def free_slots(self, name):
        used = sum(it.get("CapacityReservationId") == name for it in list(self.instances.values()))
        return self._reservations[name]["TotalInstanceCount"] - used

    def _new_id(self, prefix):
        return f"{prefix}-{next(self._serial):017x}"

    def describe_instance_types(self, request):
        if request.get("DryRun"):
            raise Ec2Error("DryRunOperation", "The request would have succeeded.")
        return {"InstanceTypes": [each.description() for each in INSTANCE_TYPES.values()]}

    def describe_instance_type_offerings(self, _):
        offerings = [
            {"InstanceType": name, "LocationType": "availability-zone", "Location": zone}
            for name in INSTANCE_TYPES
            for zone in ZONE_IDS
        ]
        return {"InstanceTypeOfferings": offerings}

    def describe_spot_price_history(self, _):
        common = {"ProductDescription": "Linux/UNIX", "Timestamp": timestamp()}
        prices = [
            {"InstanceType": name, "AvailabilityZone": zone, **common}
            | {"SpotPrice": each.usd_per_hour("spot", zone)}
            for name, each in INSTANCE_TYPES.items()
            for zone in ZONE_IDS
        ]
        return {"SpotPriceHistory": prices}

    def describe_subnets(self, _):
        subnets = [
            {"SubnetId": name, "VpcId": VPC, "AvailableIpAddressCount": 8000}
            | {"AvailabilityZone": zone, "AvailabilityZoneId": ZONE_IDS[zone]}
            for zone, name in SUBNETS.items()
        ]
        return {"Subnets": subnets}

    def describe_security_groups(self, _):
        return {"SecurityGroups": [SECURITY_GROUP | {"VpcId": VPC}]}

    def describe_images(self, _):
        common = {"CreationDate": "2026-01-01T00:00:00.000Z", "State": "available"}
        images = [
            {"ImageId": name, "Name": f"node-{architecture}", "Architecture": architecture} | common
            for name, architecture in IMAGES.items()
        ]
        return {"Images": images}

    def describe_capacity_reservations(self, _):
        reservations = [
            each | {"AvailableInstanceCount": self.free_slots(name)}
            for name, each in self._reservations.items()
        ]
        return {"CapacityReservations": reservations}

    def describe_launch_templates(self, request):
        names = request.get("LaunchTemplateNames", self._templates)
        if any(name not in self._templates for name in names):
            raise Ec2Error("InvalidLaunchTemplateName.NotFoundException", "No such template.")
        return {"LaunchTemplates": [_template_named(name) for name in names]}

    def create_launch_template(self, request):
        self._templates[request["LaunchTemplateName"]] = request["LaunchTemplateData"]
        return {"LaunchTemplate": _template_named(request["LaunchTemplateName"])}

    def delete_launch_template(self, request):
        del self._templates[request["LaunchTemplateName"]]
        return {"LaunchTemplate": _template_named(request["LaunchTemplateName"])}

    def create_fleet(self, request):
        target = request["TargetCapacitySpecification"]
        capacity_type = target["DefaultTargetCapacityType"]
        choices = [
            _Choice(override, self._templates[specification["LaunchTemplateName"]], specification)
            for config in request["LaunchTemplateConfigs"]
            for specification in [config["LaunchTemplateSpecification"]]
            for override in config["Overrides"]
        ]
        choices.sort(key=lambda each: (each.usd_per_hour(capacity_type), each.offering))
        tagged = {each["ResourceType"]: each["Tags"] for each in request["TagSpecifications"]}
        launched, errors = [], []
        for choice in choices:
            while len(launched) < target["TotalTargetCapacity"]:
                if error := self._refusal_of(choice):
                    errors.append(error | choice.echo())
                    break
                started = {"InstanceIds": [self._run(choice, capacity_type, tagged["instance"])]}
                launched.append(started | {"InstanceType": choice.offering[0]} | choice.echo())
        kind = "reserved" if any(each.reservation for each in choices) else capacity_type
        codes = {each["ErrorCode"] for each in errors}
        self.fleets.append(Fleet(kind, {each.offering for each in choices}, codes))
        return {"FleetId": self._new_id("fleet"), "Instances": launched, "Errors": errors}

    def _refusal_of(self, choice):
        if choice.reservation and not self.free_slots(choice.reservation):
            return {"ErrorCode": "ReservationCapacityExceeded", "ErrorMessage": "It is full."}
        if not choice.reservation and self.lacks_capacity(*choice.offering):
            message = "There is no {} capacity in {}.".format(*choice.offering)
            return {"ErrorCode": "InsufficientInstanceCapacity", "ErrorMessage": message}
        return None

    def _run(self, choice, capacity_type, tags):
        name, (instance_type, zone) = self._new_id("i"), choice.offering
        instance = {
            "InstanceId": name,
            "InstanceType": instance_type,
            "ImageId": choice.override["ImageId"],
            "SubnetId": choice.override["SubnetId"],
            "Placement": {"AvailabilityZone": zone, "AvailabilityZoneId": ZONE_IDS[zone]},
            "SecurityGroups": [SECURITY_GROUP],
            "State": {"Name": "running"},
            "LaunchTime": timestamp(),
            "Tags": tags,
        }
        if capacity_type == "spot":
            instance["SpotInstanceRequestId"] = self._new_id("sir")
        if choice.reservation:
            specification = choice.template["CapacityReservationSpecification"]
            instance["CapacityReservationId"] = choice.reservation
            instance["CapacityReservationSpecification"] = specification
        self.instances[name] = instance
        return name

    def describe_instances(self, request):
        names = request.get("InstanceIds", self.instances)
        found = [self.instances[name] for name in names if name in self.instances]
        return {"Reservations": [{"Instances": [each]} for each in found]}

    def describe_instance_status(self, _):
        """The provider asks only for those that are impaired."""
        return {"InstanceStatuses": []}

    def create_tags(self, request):
        for name in request["Resources"]:
            if name not in self.instances:
                raise Ec2Error("InvalidInstanceID.NotFound", f"No instance {name}.")
            tags = {each["Key"]: each for each in self.instances[name]["Tags"] + request["Tags"]}
            self.instances[name]["Tags"] = list(tags.values())
        return {}

    def terminate_instances(self, request):
        for name in request["InstanceIds"]:
            self.instances.pop(name, None)
        ended = {"CurrentState": {"Name": "terminated"}}
        return {"TerminatingInstances": [{"InstanceId": n} | ended for n in request["InstanceIds"]]}


class _Choice(NamedTuple):
    """One override of a fleet, with its launch template."""

    override: dict
    template: dict
    specification: dict

    @property
    def offering(self):
        return self.override["InstanceType"], self.override["AvailabilityZone"]

    @property
    def reservation(self):
        specification = self.template.get("CapacityReservationSpecification", {})
        return specification.get("CapacityReservationTarget", {}).get("CapacityReservationId")

    def usd_per_hour(self, capacity_type):
        instance_type, zone = self.offering
        return INSTANCE_TYPES[instance_type].usd_per_hour(capacity_type, zone)

    def echo(self):
        echoed = {"LaunchTemplateSpecification": self.specification, "Overrides": self.override}
        return {"LaunchTemplateAndOverrides": echoed}


def _template_named(name):
    return {"LaunchTemplateName": name, "LaunchTemplateId": f"lt-{name.rpartition('/')[2]}"}

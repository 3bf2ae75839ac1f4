"""The server's side of EC2's Query protocol, driven by botocore's model of the API."""

from functools import cache
from urllib.parse import parse_qsl
from xml.etree.ElementTree import Element, SubElement, tostring

from botocore.loaders import Loader
from botocore.model import ServiceModel

SCALARS = {"integer": int, "long": int, "double": float, "boolean": lambda text: text == "true"}


class Ec2Error(Exception):
    def __init__(self, code, message):
        super().__init__(message)
        self.code = code


@cache
def _model():
    return ServiceModel(Loader().load_service_model("ec2", "service-2"))


def parse_request(body):
    """Returns the action, and its parameters as boto3 would take them."""
    fields = {}
    for key, value in parse_qsl(body.decode()):
        *parents, last = key.split(".")
        branch = fields
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[last] = value
    return fields["Action"], _parsed(_model().operation_model(fields["Action"]).input_shape, fields)


def _parsed(shape, value):
    if shape.type_name == "structure":
        return {
            name: _parsed(member, value[key])
            for name, member in shape.members.items()
            if (key := _query_name(name, member)) in value
        }
    if shape.type_name == "list":
        return [_parsed(shape.member, value[number]) for number in sorted(value, key=int)]
    return SCALARS.get(shape.type_name, str)(value)


def _query_name(name, member):
    name = member.serialization.get("name", name)
    return member.serialization.get("queryName", name[0].upper() + name[1:])


def reply_xml(action, reply):
    root = Element(f"{action}Response")
    if shape := _model().operation_model(action).output_shape:
        _fill(root, shape, reply)
    return tostring(root)


def _fill(element, shape, value):
    if shape.type_name == "structure":
        for name, item in value.items():
            member = shape.members[name]
            _fill(SubElement(element, member.serialization.get("name", name)), member, item)
    elif shape.type_name == "list":
        name = shape.member.serialization.get("name", "item")
        for item in value:
            _fill(SubElement(element, name), shape.member, item)
    else:
        element.text = str(value).lower() if shape.type_name == "boolean" else str(value)


def error_xml(error):
    root = Element("Response")
    details = SubElement(SubElement(root, "Errors"), "Error")
    SubElement(details, "Code").text = error.code
    SubElement(details, "Message").text = str(error)
    return tostring(root)

"""Loose definitions of Karpenter's kinds: the names, the defaults and the rules we could break."""

NODE_CLASS = {"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": "default"}


def _object(*, required=(), rules=(), **properties):
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    extras = {
        "properties": properties,
        "required": list(required),
        "x-kubernetes-validations": [{"rule": rule, "message": text} for rule, text in rules],
    }
    return schema | {key: value for key, value in extras.items() if value}


def _text(**constraints):
    return {"type": "string", "maxLength": 316, **constraints}


def _claim_spec(rules=()):
    requirement = _object(
        required=["key", "operator"],
        rules=[
            ("self.key != 'kubernetes.io/hostname'", "the hostname label is restricted"),
            (
                "!self.key.startsWith('karpenter.sh/')"
                " || self.key in ['karpenter.sh/capacity-type', 'karpenter.sh/nodepool']",
                "the karpenter.sh domain is restricted",
            ),
            (
                "self.operator != 'In' || (has(self.values) && size(self.values) > 0)",
                "In needs a value",
            ),
            (
                "self.operator != 'In' || !has(self.minValues)"
                " || size(self.values) >= self.minValues",
                "In needs at least minValues values",
            ),
        ],
        key=_text(),
        operator=_text(enum=["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "Gte", "Lte"]),
        values={"type": "array", "maxItems": 1000, "items": _text()},
        minValues={"type": "integer", "minimum": 1},
    )
    return _object(
        required=["nodeClassRef", "requirements"],
        rules=rules,
        nodeClassRef=_object(required=NODE_CLASS, group=_text(), kind=_text(), name=_text()),
        requirements={"type": "array", "maxItems": 100, "items": requirement},
        expireAfter=_text(default="720h", pattern="^(([0-9]+(s|m|h))+|Never)$"),
        terminationGracePeriod=_text(pattern="^([0-9]+(s|m|h))+$"),
    )


def _definition(group, version, kind, plural, spec):
    schema = {"type": "object", "properties": {"spec": spec, "status": _object()}}
    served = {"name": version, "served": True, "storage": True, "subresources": {"status": {}}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Cluster",
            "names": {"kind": kind, "plural": plural},
            "versions": [served | {"schema": {"openAPIV3Schema": schema}}],
        },
    }


def karpenter_definitions():
    budgets = {"type": "array", "items": _object(), "default": [{"nodes": "10%"}]}
    policy = _text(default="WhenEmptyOrUnderutilized")
    disruption = _object(budgets=budgets, consolidationPolicy=policy)
    pool = _object(
        required=["template"],
        template=_object(spec=_claim_spec()),
        disruption=disruption | {"default": {"consolidateAfter": "0s"}},
    )
    claim = _claim_spec(rules=[("self == oldSelf", "spec is immutable")])
    return [
        _definition("karpenter.sh", "v1", "NodePool", "nodepools", pool),
        _definition("karpenter.sh", "v1", "NodeClaim", "nodeclaims", claim),
        _definition("karpenter.kwok.sh", "v1alpha1", "KWOKNodeClass", "kwoknodeclasses", _object()),
    ]


def ec2_node_class_definition():
    return _definition("karpenter.k8s.aws", "v1", "EC2NodeClass", "ec2nodeclasses", _object())

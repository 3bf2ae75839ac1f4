import grimp

# Beside `services` and `models`: what an app needs to plug into another's API, storage or observer.
SHARED = (
    "apps.accounts.",
    "apps.clusters.api.scope",
    "apps.clusters.blobs",
    "apps.clusters.controller",
    "apps.clusters.summary",
    "apps.policies.api.serializers",
    "apps.runs.api.plan_schema",
    "apps.runs.signals",
)
# These put the other apps together, as processes and as the demo.
COMPOSING = ("apps.operations.", "apps.replays.demo")


def test_apps_use_each_other_through_services_and_models():
    graph = grimp.build_graph("apps", cache_dir=None)
    others = [
        f"{module} imports {imported}"
        for module in graph.modules
        for imported in graph.find_modules_directly_imported_by(module)
        if imported.split(".")[:2] != module.split(".")[:2]
        and not imported.endswith((".services", ".models"))
        and not (imported.startswith(SHARED) or module.startswith(COMPOSING))
    ]
    assert others == []

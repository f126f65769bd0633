"""Finds the release's own Deployments and Pods."""

from skillberth.kube import Kube, Obj, kinds


async def deployment_of(kube: Kube, component: str) -> Obj | None:
    return await kube.api(kinds.DEPLOYMENT).get(f"skillberth-{component}")


async def pods_of(kube: Kube, component: str) -> list[Obj]:
    deployment = await deployment_of(kube, component)
    return await pods_of_workload(kube, deployment) if deployment else []


async def pods_of_workload(kube: Kube, workload: Obj) -> list[Obj]:
    labels = workload["spec"]["selector"]["matchLabels"]
    return await kube.api(kinds.POD).list(labels=",".join(f"{key}={value}" for key, value in labels.items()))

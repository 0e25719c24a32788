"""The objects that we ask of a cluster. They hold none of a task's commands or variables."""

import platform
from collections.abc import Mapping, Sequence
from math import ceil
from typing import Any

from pytest_agentbench.core.digests import digest
from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.core.sections import SandboxOptions
from pytest_agentbench.runtime.containers import ownership
from pytest_agentbench.runtime.containers.backend import Mount, Spec
from pytest_agentbench.runtime.containers.backends.kubernetes import scripts

Object = dict[str, Any]  # of the Kubernetes API, as JSON data

MAIN, LISTER = "main", "lister"
GROUP = "agentbench.group"
KVM = "/dev/kvm"
WITNESS_PORT = 8080
_ARCH = "kubernetes.io/arch"
_UNSTATED_CPUS = 0.25  # reserved for a container that has no limit
_CLAIMED = "10Gi"
_SMALL = {"requests": {"cpu": "10m", "memory": "16Mi"}, "limits": {"cpu": "500m", "memory": "64Mi"}}
# Root, since each command has its own user; without NET_RAW, with which it could forge an address.
_UNPRIVILEGED = {"runAsUser": 0, "runAsGroup": 0, "privileged": False, "capabilities": {"drop": ["NET_RAW"]}}


def group() -> str:
    """The value of the GROUP label, which all processes of this machine and scope share."""
    return digest([ownership.host(), ownership.scope()])[:12]


def architecture(options: SandboxOptions) -> str:
    own = platform.machine().lower()
    return options.node_selector.get(_ARCH) or {"x86_64": "amd64", "aarch64": "arm64"}.get(own, own)


def metadata(name: str, owner: Object, about: Mapping[str, str] | None = None) -> Object:
    """An object's metadata. `about`, from `ownership.labels`, goes in annotations: labels cannot hold such text."""
    return {"name": name, "labels": {ownership.NAME: name, GROUP: group()}, "annotations": {**(about or {})}, **owner}


def owned_by(owner: Mapping[str, Any]) -> Object:
    """Metadata that makes the cluster delete an object when it deletes `owner`."""
    named = {key: owner["metadata"][key] for key in ("name", "uid")}
    return {"ownerReferences": [{"apiVersion": owner["apiVersion"], "kind": owner["kind"], **named}]}


def lease(name: str, about: Mapping[str, str], seconds: float) -> Object:
    never_run = {"restartPolicy": "Never", "containers": [{"name": MAIN, "image": "none"}]}
    ending = {"activeDeadlineSeconds": ceil(seconds), "ttlSecondsAfterFinished": 0}
    spec = {"parallelism": 0, **ending, "template": {"spec": never_run}}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata(name, {}, about), "spec": spec}


def pod(about: Object, spec: Spec, image: str, tools: str, options: SandboxOptions) -> Object:
    """A sandbox's pod. Its container runs an idle process, not the task's command, so that it keeps its files."""
    volumes: list[Object] = [{"name": "tools", "emptyDir": {}}, {"name": "notes", "emptyDir": {}}]
    writing: list[Object] = [{"name": "tools", "mountPath": scripts.TOOLS}]
    mounts = [{**writing[0], "readOnly": True}, {"name": "notes", "mountPath": scripts.NOTES}]
    if spec.shm_mb:
        volumes.append({"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": f"{spec.shm_mb}Mi"}})
        mounts.append({"name": "shm", "mountPath": "/dev/shm"})
    main = _container(MAIN, image, scripts.BUSYBOX, scripts.INIT, mounts) | {"resources": resources(spec, options)}
    made = _pod(about, options, [main, _container(LISTER, image, scripts.BUSYBOX, scripts.LIST_IMAGE, writing)])
    made["spec"]["initContainers"] = [_container("tools", tools, "/bin/busybox", scripts.INSTALL, writing)]
    made["spec"]["securityContext"]["sysctls"] = [{"name": key, "value": text} for key, text in spec.sysctls.items()]
    made["spec"] |= {"volumes": volumes, "hostname": spec.hostname}
    return made


def claim(about: Object) -> Object:
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": _CLAIMED}}}
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": about, "spec": spec}


def add_claims(made: Object, mounts: Sequence[Mount], company: str) -> None:
    """Mount volume claims in a pod, and place it on the same node as other pods with the same `company`."""
    spec, label = made["spec"], {"agentbench.company": company}
    main = spec["containers"][0]
    for number, mount in enumerate(mounts):
        if mount.volume not in (volume["name"] for volume in spec["volumes"]):
            spec["volumes"].append({"name": mount.volume, "persistentVolumeClaim": {"claimName": mount.volume}})
        source = {"name": mount.volume}
        seen = [main["volumeMounts"][0], source | {"mountPath": scripts.VOLUME}]
        spec["initContainers"].append(
            _container(f"volume-{number}", main["image"], scripts.BUSYBOX, scripts.seed(mount.target), seen)
        )
        main["volumeMounts"].append(source | {"mountPath": mount.target, "readOnly": mount.read_only})
        made["metadata"]["labels"] |= label
        together = {"labelSelector": {"matchLabels": label}, "topologyKey": "kubernetes.io/hostname"}
        spec["affinity"] = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [together]}}


def resources(spec: Spec, options: SandboxOptions) -> Object:
    limits = {"memory": f"{spec.memory_mb}Mi"} | ({"cpu": f"{ceil(spec.cpus * 1000)}m"} if spec.cpus else {})
    for device in spec.devices:
        if KVM not in device.split(":"):
            raise InfraError(f"A cluster offers no device but {KVM}. Leave out {device}.", rerun=False)
        limits[options.kvm_resource] = "1"
    return {"requests": {"cpu": f"{ceil(_UNSTATED_CPUS * 1000)}m"} | limits, "limits": limits}


def described(resources: Object) -> str:
    return " and ".join(f"{name} {amount}" for name, amount in resources["limits"].items())


def witness(about: Object, tools: str, options: SandboxOptions) -> Object:
    """A pod that accepts connections, and serves nothing."""
    serve = f"mkdir -p /nothing; exec /bin/busybox httpd -f -p {WITNESS_PORT} -u 65534:65534 -h /nothing"
    return _pod(about, options, [_container(MAIN, tools, "/bin/busybox", serve, [])])


def policy(about: Object, ingress: Sequence[Object], egress: Sequence[Object]) -> Object:
    """A NetworkPolicy that lists all the traffic allowed to the pod of the same name."""
    chosen = {"matchLabels": {ownership.NAME: about["name"]}}
    spec = {"podSelector": chosen, "policyTypes": ["Ingress", "Egress"], "ingress": ingress, "egress": egress}
    return {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": about, "spec": spec}


def _container(name: str, image: str, busybox: str, script: str, mounts: Sequence[Object]) -> Object:
    command = [busybox, "sh", "-c", script.replace("$", "$$")]  # the kubelet would expand variables
    made = {"name": name, "image": image, "command": command, "volumeMounts": mounts}
    return made | {"resources": _SMALL, "securityContext": _UNPRIVILEGED}


def _pod(about: Object, options: SandboxOptions, containers: Sequence[Object]) -> Object:
    spec = {
        "containers": containers,
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
        "imagePullSecrets": [{"name": name} for name in options.pull_secrets],
        "nodeSelector": {**options.node_selector, _ARCH: architecture(options)},
        "tolerations": [one.model_dump(exclude_none=True) for one in options.tolerations],
        "runtimeClassName": options.runtime_class,
    }
    # An autoscaler would otherwise end an attempt to free a node.
    stay = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": about | {"annotations": about["annotations"] | stay},
        "spec": spec,
    }

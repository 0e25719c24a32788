"""Networks as NetworkPolicies, and the check that the cluster enforces them.

A cluster may accept a policy and ignore it. So before any of a task's code runs, each pod is allowed to reach a helper
pod, the witness, and must succeed. It is then forbidden to, and must fail.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from shlex import quote

from pytest_agentbench.core.errors import FatalError
from pytest_agentbench.runtime.containers import ownership
from pytest_agentbench.runtime.containers.backends.kubernetes import manifests
from pytest_agentbench.runtime.containers.backends.kubernetes.kubectl import Kubectl
from pytest_agentbench.runtime.containers.backends.kubernetes.manifests import Object, owned_by
from pytest_agentbench.runtime.containers.backends.kubernetes.pod import Pod, why_ended
from pytest_agentbench.runtime.containers.faults import ContainerGone
from pytest_agentbench.runtime.timers import poll

PROOF_SECONDS = 20.0  # for a policy to take effect
_HOSTS_MARK = "# agentbench"
# Anywhere but the addresses at which clouds hand out a node's credentials. Some have their DNS there too.
_ANYWHERE: list[Object] = [
    {"to": [{"ipBlock": {"cidr": "0.0.0.0/0", "except": ["169.254.0.0/16"]}}]},
    {"to": [{"ipBlock": {"cidr": "::/0", "except": ["fd00:ec2::/32"]}}]},
    {"ports": [{"port": 53, "protocol": protocol} for protocol in ("UDP", "TCP")]},
]


class Networks:
    """Tracks which of this process's pods are on which network. `find_witness` returns a running witness pod."""

    def __init__(self, kubectl: Kubectl, find_witness: Callable[[], Object]) -> None:
        self._kubectl, self._find_witness = kubectl, find_witness
        self.with_internet = {"bridge"}
        self._places: dict[Pod, dict[str, Sequence[str]]] = {}  # each pod's networks, with its host names there
        self._applied: set[Pod] = set()
        self._lock = threading.Lock()

    def change(self, pod: Pod, leave: str | None, enter: str | None, aliases: Sequence[str] = ()) -> None:
        before = self._peers(pod)
        with self._lock:
            places = self._places.setdefault(pod, {})
            places.pop(leave or "", None)
            places |= {enter: aliases} if enter and enter != "none" else {}
        if pod in self._applied:
            self.apply(pod, before)

    def apply(self, pod: Pod, former_peers: Sequence[Pod] = ()) -> None:
        """Write the policies and host names of the pod and its peers, and check that the pod is isolated."""
        for peer in {*self._peers(pod), *former_peers} & self._applied:
            self._allow(peer, _ANYWHERE if self._is_open(peer) else [])
            self._name_hosts(peer)
        self._refuse_other_policies(pod)
        witness = self._prove(pod)
        if self._is_open(pod):  # the witness shows when that has taken effect
            self._allow(pod, [*_ANYWHERE, _to(witness)])
            self._await(pod, witness, reachable=True)
        if former_peers or self._places[pod].keys() - {"bridge"}:
            self._name_hosts(pod)
        self._applied.add(pod)

    def has_members(self, network: str) -> bool:
        with self._lock:
            return network != "bridge" and any(network in places for places in self._places.values())

    def forget(self, pod: Pod) -> None:
        with self._lock:
            self._places.pop(pod, None)
            self._applied.discard(pod)

    def _prove(self, pod: Pod) -> Object:
        witness = self._find_witness()
        self._allow(pod, [_to(witness)])
        could_reach = self._await(pod, witness, reachable=True)
        self._allow(pod, [])
        is_cut_off = could_reach and self._await(pod, witness, reachable=False)
        name, where = witness["metadata"]["name"], self._kubectl.where
        again = self._kubectl.get("pod", name)
        if why_ended(name, again) or again["metadata"]["uid"] != witness["metadata"]["uid"]:
            raise ContainerGone("The pod that witnesses isolation ended during a proof.", confirmed=True)
        if not could_reach:
            raise FatalError(
                f"Isolation cannot be proved in {where}: a pod did not reach another that its NetworkPolicy allows. "
                f"Let the namespace's pods reach each other on port {manifests.WITNESS_PORT}."
            )
        if not is_cut_off:
            raise FatalError(
                f"NetworkPolicy is accepted and not enforced in {where}: a pod reached another against its policy, so "
                "an agent could reach anything. Use a network plugin that enforces it, such as Calico or Cilium."
            )
        return witness

    def _await(self, pod: Pod, witness: Object, *, reachable: bool) -> bool:
        # Two seconds allow for one lost packet.
        probe = f"nc -w 2 {witness['status']['podIP']} {manifests.WITNESS_PORT} </dev/null >/dev/null; echo $?"
        expected = b"0\n" if reachable else b"1\n"
        return poll(lambda: pod.run_script(probe) == expected, PROOF_SECONDS, 0.1)

    def _allow(self, pod: Pod, more: Sequence[Object]) -> None:
        names = [peer.name for peer in self._peers(pod)]
        peers = [_named(names)] if names else []
        about = manifests.metadata(pod.name, owned_by(pod.as_found))
        ingress, egress = [{"from": [one]} for one in peers], [*({"to": [one]} for one in peers), *more]
        self._kubectl.apply(manifests.policy(about, ingress, egress))

    def _refuse_other_policies(self, pod: Pod) -> None:
        """Refuse a foreign policy for this pod. Policies add up, and the witness would not reveal a way out."""
        labels = pod.as_found["metadata"]["labels"]
        for other in self._kubectl.list("networkpolicies", f"--selector=!{manifests.GROUP}"):
            if other["spec"].get("egress") and _selects(other["spec"].get("podSelector") or {}, labels):
                raise FatalError(
                    f"The NetworkPolicy {other['metadata']['name']} would give an agent a way out. Use a namespace "
                    f"without it, or have it leave out pods with the label {manifests.GROUP}."
                )

    def _name_hosts(self, pod: Pod) -> None:
        """Write the peers' host names into /etc/hosts, since access to the cluster's DNS would be a way out."""
        with self._lock:
            own = self._places[pod]
            lines = [
                f"{other.address} {other.name} {' '.join(names)} {_HOSTS_MARK}\n"
                for other, places in self._places.items()
                for network, names in places.items()
                if network in own and network != "bridge"
            ]
        kept = f"kept=$(grep -v '{_HOSTS_MARK}$' /etc/hosts)"
        pod.run_script(f"""{kept}; printf '%s\\n%s' "$kept" {quote("".join(lines))} >/etc/hosts""")

    def _peers(self, pod: Pod) -> list[Pod]:
        with self._lock:
            own = self._places.get(pod, {}).keys() - {"bridge"}
            return [other for other, places in self._places.items() if other is not pod and own & places.keys()]

    def _is_open(self, pod: Pod) -> bool:
        return not self.with_internet.isdisjoint(self._places[pod])


def witness_policy(about: Object) -> Object:
    ours = {"podSelector": {"matchLabels": {manifests.GROUP: manifests.group()}}}
    return manifests.policy(about, [{"from": [ours]}], [])


def _named(names: Sequence[str]) -> Object:
    return {"podSelector": {"matchExpressions": [{"key": ownership.NAME, "operator": "In", "values": names}]}}


def _to(witness: Object) -> Object:
    return {"to": [_named([witness["metadata"]["name"]])]}


def _selects(selector: Object, labels: Mapping[str, str]) -> bool:
    def holds(rule: Object) -> bool:
        has = labels.get(rule["key"]) in rule["values"] if rule.get("values") else rule["key"] in labels
        return has == (rule["operator"] in ("In", "Exists"))

    wanted: dict[str, str] = selector.get("matchLabels") or {}
    return wanted.items() <= labels.items() and all(map(holds, selector.get("matchExpressions") or ()))

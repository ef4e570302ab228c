"""Runs the containers of a chart or a Compose file as local processes.

A container gets its own command, variables and files. Three things stand in for its isolation:
a loopback address for 0.0.0.0, a folder for each mount path, and a hosts file for DNS.
"""

import base64
import ctypes.util
import json
import re
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count

import yaml

from benchmarks.harness.machines import Balancer, Process, addresses, nwdaf_fl, page
from benchmarks.harness.needs import lacking, need
from benchmarks.harness.runs import ROOT

DEPLOY = ROOT / "deploy"
CHART = DEPLOY / "chart"
DOMAIN = "default.svc.cluster.local"


def helm(*arguments, **options):
    command = [need("helm"), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def rendered(values, *options):
    done = helm("template", "fl", CHART, *options, "-f", "-", input=json.dumps(values))
    assert done.returncode == 0, done.stderr
    return [each for each in yaml.safe_load_all(done.stdout) if each]


class Containers(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self._resolver = ctypes.util.find_library("nss_wrapper") or lacking("libnss-wrapper")
        self._addresses, self._numbers = addresses(), count()
        self.hosts = {}

    def name_hosts(self, names):
        self.hosts = {name: next(self._addresses) for name in names}
        lines = [f"{address} {name}\n" for name, address in self.hosts.items()]
        (self.folder / "hosts").write_text("".join(lines))

    def run(self, host, arguments, variables, mounts):
        def local(text):
            for path, folder in mounts.items():
                text = re.sub(f"(^|(?<==)){re.escape(path)}(?=/|$)", str(folder), text)
            return text

        variables = {name: local(value) for name, value in variables.items()} | {
            "NWDAF_FL_HOST": self.hosts.get(host, ""),
            "LD_PRELOAD": self._resolver,
            "NSS_WRAPPER_HOSTS": str(self.folder / "hosts"),
        }
        log = self.folder / f"{next(self._numbers)}-{host}.log"
        return self.enter_context(nwdaf_fl(map(local, arguments), log, variables))

    def volume(self, name, files=()):
        folder = self.folder / "volumes" / name
        folder.mkdir(parents=True, exist_ok=True)
        for path, content in dict(files).items():
            (folder / path).write_bytes(content)
        return folder


@dataclass
class Pod:
    process: Process
    address: str
    container: dict
    mounts: dict

    def port(self, name):
        return next(p["containerPort"] for p in self.container["ports"] if p["name"] == name)

    def get(self, path, port="metrics"):
        return page(f"http://{self.address}:{self.port(port)}{path}")

    def passes(self, probe):
        return self.process.until(lambda: self.get(**self.container[probe]["httpGet"]))


class Release(Containers):
    """Plays the controllers, the kubelet and the Services for one rendered chart."""

    def __init__(self, folder, manifests, secrets=None):
        super().__init__(folder)
        self._objects = {(each["kind"], each["metadata"]["name"]): each for each in manifests}
        self._secrets = secrets or {}
        self.workloads = {
            each["metadata"]["labels"]["nwdaf-fl/nf"]: each
            for each in manifests
            if each["kind"] in ("StatefulSet", "Deployment", "Job")
        }
        services = [each for each in manifests if each["kind"] == "Service"]
        self._services = [each for each in services if each["spec"].get("clusterIP") != "None"]
        self._headless = [each for each in services if each not in self._services]
        # With room for one more pod of each workload.
        pods = [self._host(nf, n) for nf in self.workloads for n in range(1, self._size(nf) + 2)]
        self.name_hosts([*pods, *map(_service_host, self._services)])
        self._balancers = {}
        self.pods = {}

    def start_all(self):
        for service in self._services:
            host, port = _service_host(service), service["spec"]["ports"][0]["port"]
            self._balancers[host] = self.enter_context(Balancer(self.hosts[host], port))
        for nf in self.workloads:
            for ordinal in range(1, self._size(nf) + 1):
                self.start(nf, ordinal)

    def start(self, nf, ordinal):
        workload, host = self.workloads[nf], self._host(nf, ordinal)
        template = workload["spec"]["template"]
        spec, name = template["spec"], f"{workload['metadata']['name']}-{ordinal}"
        fields = {"metadata.name": name}
        if workload["kind"] == "StatefulSet":
            index = ordinal - 1 + workload["spec"]["ordinals"]["start"]
            fields["metadata.labels['apps.kubernetes.io/pod-index']"] = str(index)
        claims = [each["metadata"] for each in workload["spec"].get("volumeClaimTemplates", ())]
        volumes = {each["name"]: self._volume(name, each) for each in spec["volumes"] + claims}

        def run(container):
            mounts = {m["mountPath"]: volumes[m["name"]] for m in container["volumeMounts"]}
            variables = {}
            for each in container["env"]:
                variables[each["name"]] = self._value(each, fields, variables)
            arguments = [_expanded(each, variables) for each in container["args"]]
            mounts.pop("/tmp", None)
            return self.run(host, arguments, variables, mounts), mounts

        for container in spec.get("initContainers", ()):
            run(container)[0].succeeds()
        (container,) = spec["containers"]
        process, mounts = run(container)
        pod = self.pods[nf, ordinal] = Pod(process, self.hosts[host], container, mounts)
        for service in filter(lambda each: _selects(each, template), self._services):
            backend = pod.address, pod.port(service["spec"]["ports"][0]["targetPort"])
            self._balancers[_service_host(service)].backends.append(backend)
        return pod

    def _size(self, nf):
        return self.workloads[nf]["spec"].get("replicas", 1)

    def _host(self, nf, ordinal):
        """A pod's name in DNS, if a headless Service gives it one."""
        workload = self.workloads[nf]
        template, name = workload["spec"]["template"], f"{workload['metadata']['name']}-{ordinal}"
        subdomain = workload["spec"].get("serviceName") or template["spec"].get("subdomain")
        service = self._objects.get(("Service", subdomain))
        if service in self._headless and _selects(service, template):
            return f"{template['spec'].get('hostname', name)}.{_service_host(service)}"
        return name

    def _volume(self, pod, volume):
        files = {}
        if "configMap" in volume:
            data = self._objects["ConfigMap", volume["configMap"]["name"]]["data"]
            files = {name: text.encode() for name, text in data.items()}
        if secret := volume.get("secret"):
            data = self._objects["Secret", secret["secretName"]]["data"]
            files = {item["path"]: base64.b64decode(data[item["key"]]) for item in secret["items"]}
        return self.volume(f"{pod}-{volume['name']}", files)

    def _value(self, variable, fields, earlier):
        source = variable.get("valueFrom", {})
        if reference := source.get("secretKeyRef"):
            return self._secrets[reference["name"]][reference["key"]]
        if source:
            return fields[source["fieldRef"]["fieldPath"]]
        return _expanded(variable["value"], earlier)


def _service_host(service):
    return f"{service['metadata']['name']}.{DOMAIN}"


def _selects(service, template):
    return service["spec"]["selector"].items() <= template["metadata"]["labels"].items()


def _expanded(text, variables):
    return re.sub(r"\$\((\w+)\)", lambda found: variables[found[1]], text)

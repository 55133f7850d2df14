"""The mutating webhook, with a relay in the place of the Service that leads to a ready replica."""

import asyncio
import base64
import random
import ssl
from collections import Counter
from collections.abc import Sequence

import aiohttp
import orjson
from aiohttp import web

from bench.chaos.checker.rules import SCHEDULER_NAME, Finding
from bench.chaos.relays import Relays, Tampering
from bench.chaos.world import NAMESPACE
from extender.lab.cluster import Lab
from extender.lab.servers import ExtenderProcess

_ENABLED = {"slo-extender.io/enabled": "true"}
_TIMEOUT_SECONDS = 1


class Webhook:
    def __init__(
        self,
        lab: Lab,
        relays: Relays,
        extenders: Sequence[ExtenderProcess],
        tampering: Tampering,
        seen: Counter[str],
    ) -> None:
        self.findings: list[Finding] = []
        self._session, self._extenders, self._tampering, self._seen = (
            relays.session,
            extenders,
            tampering,
            seen,
        )
        self._trust = ssl.create_default_context(cafile=lab.certificate.cert)
        authority = base64.b64encode(lab.certificate.cert.read_bytes()).decode()
        webhook = {
            "name": "pods.slo-extender.io",
            "admissionReviewVersions": ["v1"],
            "failurePolicy": "Ignore",
            "timeoutSeconds": _TIMEOUT_SECONDS,
            "sideEffects": "None",
            "rules": [
                {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}
            ],
            "namespaceSelector": {"matchLabels": _ENABLED},
            # The others would only cost time.
            "matchConditions": [
                {"name": "unclaimed", "expression": f"object.spec.schedulerName != '{SCHEDULER_NAME}'"}
            ],
            "clientConfig": {"url": relays.serve_tls(self._handle, lab), "caBundle": authority},
        }
        lab.api.patch("Namespace", NAMESPACE, None, {"metadata": {"labels": _ENABLED}})
        lab.api.create(
            {"kind": "MutatingWebhookConfiguration", "metadata": {"name": "pods"}, "webhooks": [webhook]}
        )

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        body, fault = await request.read(), self._tampering.webhook
        if fault:
            self._tampering.hits["webhook calls held up or refused"] += 1
            await asyncio.sleep(2 * _TIMEOUT_SECONDS if fault == "hangs" else 0)
        elif extender := await self._find_ready():
            url = extender.webhook_url.replace("/evictions", "/pods")
            headers = {"Content-Type": "application/json"}
            async with self._session.post(url, data=body, headers=headers, ssl=self._trust) as reply:
                answer = await reply.read()
            self._check(reply.status, answer)
            return web.Response(body=answer, status=reply.status, headers=headers)
        return web.Response(status=503)

    async def _find_ready(self) -> ExtenderProcess | None:
        for extender in random.sample(self._extenders, len(self._extenders)):
            url = f"http://127.0.0.1:{extender.admin_port}/readyz"
            try:
                async with asyncio.timeout(_TIMEOUT_SECONDS / 2), self._session.get(url) as reply:
                    if reply.ok:
                        return extender
            except (aiohttp.ClientError, TimeoutError):
                continue
        return None

    def _check(self, status: int, answer: bytes) -> None:
        response = orjson.loads(answer)["response"] if status == 200 else {}
        is_adopted = SCHEDULER_NAME.encode() in base64.b64decode(response.get("patch", ""))
        # While no scheduler holds the lease, a pod is left to the default one, with a warning.
        if response.get("allowed") and (is_adopted or response.get("warnings")):
            self._seen["pods adopted by the webhook"] += is_adopted
        else:
            self.findings.append(Finding("adoption", f"a ready replica answered {status}: {answer[:200]!r}"))

"""Plain requests to a cluster's API, through a control plane or with the official client."""

import json
from typing import Any, Protocol

import urllib3

from bootstrap.adapters.control_planes import ControlPlanes
from bootstrap.errors import Failed
from bootstrap.host.api import kube

_SECONDS = 30


class KubeApi(Protocol):
    def request(self, method: str, path: str, body: Any = None, content_type: str = ...) -> tuple[int, Any]:
        """Returns the HTTP status and the body, decoded if it is JSON. Raises `Failed` if the API does not answer."""


class OverSsh:
    def __init__(self, planes: ControlPlanes) -> None:
        self._planes = planes

    def request(
        self, method: str, path: str, body: Any = None, content_type: str = "application/json"
    ) -> tuple[int, Any]:
        return self._planes.call(kube.request, method, path, body, content_type)


class OverClient:
    def __init__(self, client: Any) -> None:
        """Takes what `kubernetes.config.new_client_from_config` returns."""
        self._client = client

    def request(
        self, method: str, path: str, body: Any = None, content_type: str = "application/json"
    ) -> tuple[int, Any]:
        headers = {"Content-Type": content_type, "Accept": "application/json, */*"}
        call = self._client.param_serialize(
            method, path, header_params=headers, body=body, auth_settings=["BearerToken"]
        )
        try:
            response = self._client.call_api(*call, _request_timeout=_SECONDS)
            text = response.read().decode(errors="replace")
        except urllib3.exceptions.HTTPError as error:
            raise Failed(f"The API does not answer: {error}") from None
        is_json = "json" in response.headers.get("Content-Type", "")
        return response.status, json.loads(text) if is_json else text

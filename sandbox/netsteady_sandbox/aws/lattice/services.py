"""Services."""

import secrets

from ..account import REGION
from ..calls import Json
from .store import SERVICE_LINK, Store, require


class Services(Store):
    def _create_service(self, p: Json) -> Json:
        require("customDomainName" in p or "certificateArn" not in p, "a certificate needs a custom domain")
        domain = f"{p['name']}-{secrets.token_hex(8)}.vpc-lattice-svcs.{REGION}.example"
        defaults = {"authType": "NONE", "dnsEntry": {"domainName": domain, "hostedZoneId": "Z1"}}
        return self._begin(self._add("service", defaults | p), "CREATE")

    def _get_service(self, p: Json) -> Json:
        return self._find(p["serviceIdentifier"])

    def _list_services(self, p: Json) -> Json:
        return self._page(self.all("service"), p)

    def _update_service(self, p: Json) -> Json:
        service = self._usable(p.pop("serviceIdentifier"))
        require("customDomainName" in service or "certificateArn" not in p, "it has no custom domain")
        service |= p
        return service

    def _delete_service(self, p: Json) -> Json:
        service = self._get_service(p)
        require(not self.all(SERVICE_LINK, serviceId=service["id"]), "it is associated", "Conflict")
        return self._retire(service)

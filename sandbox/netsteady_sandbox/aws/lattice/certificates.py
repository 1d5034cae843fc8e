"""ACM's list of certificates."""

from ..calls import Json
from .store import Store


class Certificates(Store):
    def _list_certificates(self, p: Json) -> Json:
        # Unless it is asked for other types of key, ACM leaves their certificates out.
        key_types = p.get("Includes", {}).get("keyTypes", ["RSA_1024", "RSA_2048"])
        chosen = [
            certificate | {"serial": serial}
            for serial, certificate in enumerate(self.certificates, 1)
            if certificate["Status"] in p.get("CertificateStatuses", [certificate["Status"]])
            and certificate.get("KeyAlgorithm", "RSA_2048") in key_types
        ]
        paging = {"nextToken": p.get("NextToken", "after-0"), "maxResults": p.get("MaxItems", 1000)}
        page = self._page(chosen, paging)
        return {"CertificateSummaryList": page["items"], "NextToken": page["nextToken"]}

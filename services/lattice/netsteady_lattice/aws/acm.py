"""Reads from ACM."""

from netsteady.aws.session import Aws
from netsteady.model.errors import AwsError
from netsteady.model.objects import Json
from netsteady_lattice.plan.observed import Certificate


async def list_certificates(aws: Aws) -> tuple[Certificate, ...]:
    # Lattice takes no other kind of key, so a wider search could only pick one that it refuses.
    params = {"CertificateStatuses": ["ISSUED"], "Includes": {"keyTypes": ["RSA_2048"]}}
    try:
        return tuple(map(_certificate, await aws.list_all("acm", "ListCertificates", params)))
    except AwsError as error:
        if not error.code.startswith("AccessDenied"):
            raise
        return ()


def _certificate(summary: Json) -> Certificate:
    dates = [summary[name] for name in ("IssuedAt", "ImportedAt", "CreatedAt") if name in summary]
    # Lattice looks at the common name only if there are no alternative names.
    names = tuple(summary.get("SubjectAlternativeNameSummaries") or [summary.get("DomainName", "")])
    return Certificate(summary["CertificateArn"], names, dates[0].timestamp() if dates else 0)

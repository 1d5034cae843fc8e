"""Service networks, and their associations with services and VPCs."""

from ..calls import Json
from .store import SERVICE_LINK, VPC_LINK, Store, about, require


class Networks(Store):
    def _create_service_network(self, p: Json) -> Json:
        return self._add("servicenetwork", {"authType": "NONE"} | p)

    def _get_service_network(self, p: Json) -> Json:
        return self._counted(self._find(p["serviceNetworkIdentifier"]))

    def _list_service_networks(self, p: Json) -> Json:
        return self._page([self._counted(network) for network in self.all("servicenetwork")], p)

    def _counted(self, network: Json) -> Json:
        return network | {
            "numberOfAssociatedVPCs": len(self.all(VPC_LINK, serviceNetworkId=network["id"])),
            "numberOfAssociatedServices": len(self.all(SERVICE_LINK, serviceNetworkId=network["id"])),
        }

    def _update_service_network(self, p: Json) -> Json:
        self._find(p["serviceNetworkIdentifier"])["authType"] = p["authType"]
        return self._get_service_network(p)

    def _delete_service_network(self, p: Json) -> None:
        network = self._find(p["serviceNetworkIdentifier"])
        require(not self.all(serviceNetworkId=network["id"]), "it has associations", "Conflict")
        self._remove(network)

    def _create_service_network_service_association(self, p: Json) -> Json:
        service = self._usable(p["serviceIdentifier"])
        ends = about("service", service)
        ends |= about("serviceNetwork", self._find(p["serviceNetworkIdentifier"]))
        require(not self.all(SERVICE_LINK, **ends), "they are already associated", "Conflict")
        domain = service.get("customDomainName")
        taken = domain and self.all(
            SERVICE_LINK, serviceNetworkId=ends["serviceNetworkId"], customDomainName=domain
        )
        require(not taken, f"another service in the network has the custom domain {domain}", "Conflict")
        names = {member: service.get(member) for member in ("dnsEntry", "customDomainName")}
        return self._begin(self._add(SERVICE_LINK, p | ends | names), "CREATE")

    def _get_service_network_service_association(self, p: Json) -> Json:
        return self._find(p["serviceNetworkServiceAssociationIdentifier"])

    def _list_service_network_service_associations(self, p: Json) -> Json:
        return self._links(SERVICE_LINK, p, "serviceNetwork", "service")

    def _delete_service_network_service_association(self, p: Json) -> Json:
        return self._retire(self._get_service_network_service_association(p))

    def _create_service_network_vpc_association(self, p: Json) -> Json:
        network, vpc = self._find(p["serviceNetworkIdentifier"]), p["vpcIdentifier"]
        require(not self.all(VPC_LINK, vpcId=vpc), f"{vpc} is already associated", "Conflict")
        members: Json = {"securityGroupIds": [], "vpcId": vpc} | about("serviceNetwork", network)
        return self._begin(self._add(VPC_LINK, members | p), "CREATE")

    def _get_service_network_vpc_association(self, p: Json) -> Json:
        return self._find(p["serviceNetworkVpcAssociationIdentifier"])

    def _list_service_network_vpc_associations(self, p: Json) -> Json:
        return self._links(VPC_LINK, p, "serviceNetwork", "vpc")

    def _update_service_network_vpc_association(self, p: Json) -> Json:
        link = self._get_service_network_vpc_association(p)
        require(link["status"] == "ACTIVE", f"it is {link['status']}", "Conflict")
        link |= p
        return self._begin(link, "UPDATE")

    def _delete_service_network_vpc_association(self, p: Json) -> Json:
        return self._retire(self._get_service_network_vpc_association(p))

    def _links(self, kind: str, p: Json, *ends: str) -> Json:
        given = [end for end in ends if f"{end}Identifier" in p]
        require(given, f"name one of {ends}")
        ids = {f"{end}Id": p[f"{end}Identifier"].rpartition("/")[2] for end in given}
        return self._page(self.all(kind, **ids), p)

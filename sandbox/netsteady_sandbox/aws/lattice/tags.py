"""Tags, through Lattice's own operations and through the tagging API."""

from collections.abc import Callable

from ..calls import Json, Refusal
from .store import Store, require


class Tags(Store):
    def _list_tags_for_resource(self, p: Json) -> Json:
        return self._find(p["resourceArn"])

    def _tag_resource(self, p: Json) -> None:
        require(not any(key.startswith("aws:") for key in p["tags"]), "aws: keys are reserved")
        self._find(p["resourceArn"])["tags"].update(p["tags"])

    def _untag_resource(self, p: Json) -> None:
        for key in p["tagKeys"]:
            self._find(p["resourceArn"])["tags"].pop(key, None)

    def _tag_resources(self, p: Json) -> Json:
        return _each_resource(p, self._tag_resource, {"tags": p["Tags"]})

    def _untag_resources(self, p: Json) -> Json:
        return _each_resource(p, self._untag_resource, {"tagKeys": p["TagKeys"]})

    def _get_resources(self, p: Json) -> Json:
        arns, types = p.get("ResourceARNList"), p.get("ResourceTypeFilters")
        size = p.get("ResourcesPerPage", 100)
        require(1 <= size <= 100, "ResourcesPerPage is from 1 to 100", "InvalidParameter")
        require(
            not (arns and (types or p.get("TagFilters"))), "give either ARNs or filters", "InvalidParameter"
        )

        def wanted(resource: Json) -> bool:
            tags = resource["tags"]
            return bool(
                tags  # The tagging API does not know resources that were never tagged.
                and (not arns or resource["arn"] in arns)
                and (not types or {"vpc-lattice", f"vpc-lattice:{resource['kind']}"} & set(types))
                and all(
                    f["Key"] in tags and tags[f["Key"]] in (f.get("Values") or [tags[f["Key"]]])
                    for f in p.get("TagFilters", ())
                )
            )

        paging = {"nextToken": p["PaginationToken"]} if p.get("PaginationToken") else {}
        page = self._page(list(filter(wanted, self.all())), paging | {"maxResults": size})
        mappings = [
            {"ResourceARN": arn, "Tags": [{"Key": k, "Value": v} for k, v in tags.items()]}
            for arn, tags in ((found["arn"], found["tags"]) for found in page["items"])
        ]
        return {"ResourceTagMappingList": mappings, "PaginationToken": page["nextToken"] or ""}


def _each_resource(p: Json, change: Callable[[Json], None], params: Json) -> Json:
    """The tagging API answers 200 even when it fails for a resource."""
    failed = {}
    for arn in p["ResourceARNList"]:
        try:
            change(params | {"resourceArn": arn})
        except Refusal as refusal:
            failed[arn] = {
                "StatusCode": 400,
                "ErrorCode": "InvalidParameterException",
                "ErrorMessage": str(refusal),
            }
    return {"FailedResourcesMap": failed}

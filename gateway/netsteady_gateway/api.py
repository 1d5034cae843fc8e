"""GatewayService: what this gateway watches, and whom it feeds."""

from typing import Any

from netsteady.base.paging import page
from netsteady.feed.wire import state_to_wire
from netsteady.v1 import gateway_pb2 as pb
from netsteady.v1 import gateway_pb2_grpc
from netsteady_gateway.gateway import Gateway


class GatewayApi(gateway_pb2_grpc.GatewayServiceServicer):
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def ListWatches(self, request: pb.ListWatchesRequest, context: Any) -> pb.ListWatchesResponse:
        everything = (
            pb.Watch(
                scope=str(watch.scope),
                state=state_to_wire(watch.state),
                detail=watch.detail,
                version=watch.version,
                objects=max(len(view.objects) for view in watch.views.values()),
                subscribers=len(list(watch.subscriptions())),
                resource_version=watch.resource_version,
            )
            for watch in self._gateway.watches
        )
        watches, token = page(everything, lambda watch: watch.scope, request.page_size, request.page_token)
        return pb.ListWatchesResponse(watches=watches, next_page_token=token)

    async def ListFeeds(self, request: pb.ListFeedsRequest, context: Any) -> pb.ListFeedsResponse:
        everything = (
            pb.Feed(
                service=dialer.target.service,
                address=str(dialer.target.address),
                connected=dialer.session is not None,
                followed=bool(dialer.session and dialer.session.followed),
                waiting_keys=dialer.session.waiting_keys if dialer.session else 0,
                error="" if dialer.session else dialer.error,
            )
            for dialer in self._gateway.dialers()
        )
        feeds, token = page(
            everything, lambda f: f"{f.service} {f.address}", request.page_size, request.page_token
        )
        return pb.ListFeedsResponse(feeds=feeds, next_page_token=token)

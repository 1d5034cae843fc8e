"""One reconciler, for the SpiderCoordinator that --name gives."""

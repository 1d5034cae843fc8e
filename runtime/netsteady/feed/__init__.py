"""A service's side of the feed: what it asks for, and the cache that it keeps."""

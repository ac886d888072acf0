"""The controller: watches, store, work queue, writers, Lease, health and metrics."""

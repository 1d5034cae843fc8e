"""The four policy kinds, and ServiceNetwork. `catalogue` says who wins, and `plan` what follows from that."""

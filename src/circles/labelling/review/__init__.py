"""The review page: its server, what it shows for labelling and for the audit, and where its decisions are kept."""

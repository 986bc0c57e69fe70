"""Settings to cells to artifact paths. Nothing here reads data or imports torch."""

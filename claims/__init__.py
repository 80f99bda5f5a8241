"""The bundled claims, one file a kind, and the studies that declare them."""

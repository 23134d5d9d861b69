"""Everything that touches Kafka, HTTP, files or a clock. It decides nothing."""

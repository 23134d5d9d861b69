"""`selector batch`: a file of calls in, a file of answers out, both as OpenAI's Batch JSONL."""

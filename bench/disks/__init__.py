"""What `--broker.dir` costs, and how soon brokers with disks are back at work."""

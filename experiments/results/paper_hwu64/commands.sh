# Made the files in this folder, on an Intel Xeon at 2.00 GHz with 2 cores, and jax 0.10.2.
metaprompter meta-train --preset=paper --dataset=hwu64 --raw_dir="$DATA" --steps=200 \
    --validate_every=100 --valid_tasks=8 --output=pool
metaprompter meta-test --pool=pool --dataset=hwu64 --raw_dir="$DATA" --tasks=40 --json >trained.json
metaprompter meta-test --preset=paper --dataset=hwu64 --raw_dir="$DATA" --tasks=40 --json >untrained.json

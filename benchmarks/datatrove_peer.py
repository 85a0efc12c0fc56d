"""datatrove's four MinHash stages with its default settings, from one directory of shards to another."""

import os
import sys

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup import minhash
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter

if __name__ == "__main__":
    input_directory, work_directory = sys.argv[1:]
    config = minhash.MinhashConfig()
    shard_count = len(os.listdir(input_directory))  # noqa: PTH208
    core_count = os.cpu_count()
    signature_directory, bucket_directory, removed_directory = (
        f"{work_directory}/{name}" for name in ("signatures", "buckets", "removed")
    )
    stages = [
        ([JsonlReader(input_directory), minhash.MinhashDedupSignature(signature_directory, config)], shard_count),
        ([minhash.MinhashDedupBuckets(signature_directory, bucket_directory, config=config)], config.num_buckets),
        ([minhash.MinhashDedupCluster(bucket_directory, removed_directory, config=config)], 1),
        (
            [
                JsonlReader(input_directory),
                minhash.MinhashDedupFilter(removed_directory),
                JsonlWriter(f"{work_directory}/kept", compression="zstd"),
            ],
            shard_count,
        ),
    ]
    for stage_index, (steps, task_count) in enumerate(stages):
        LocalPipelineExecutor(
            steps, task_count, workers=min(core_count, task_count), logging_dir=f"{work_directory}/logs/{stage_index}"
        ).run()

"""Joins a stage's shards, in the order of the queries."""

from circles.errors import CirclesError
from circles.records import Record
from circles.stages.job import Job
from circles.stages.stored import distinct
from circles.store.files import read_jsonl


def merge(job: Job) -> list[Record]:
    revision = (job.input("model") or {}).get("revision")
    records: dict[str, Record] = {}
    job.about = {"shards": job.parts, "made_with": []} | ({} if revision is None else {"revision": revision})
    for part in range(1, job.parts + 1):
        shard = job.artifact.shard(part, job.parts)
        about, *own = read_jsonl(shard)
        if about.get("revision", revision) != revision:
            shard.unlink()
            raise CirclesError(f"{shard} came from another revision of the model, so it was deleted. Run again.")
        job.about["made_with"] = distinct(job.about["made_with"] + about["made_with"])
        job.about |= {"not_applicable": about["not_applicable"]} if "not_applicable" in about else {}
        records |= {record["id"]: record for record in own}
    return [records[query.id] for query in job.labelled.queries if query.id in records]

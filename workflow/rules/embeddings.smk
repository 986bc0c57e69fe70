rule embeddings:
    input:
        dag.inputs("embeddings"),
    output:
        "results/embeddings/{name}/vectors.npz",
    log:
        "results/logs/embeddings/{name}.log",
    conda:
        dag.environment("embeddings")
    threads: dag.threads("embeddings")
    resources:
        gpu=dag.gpus("embeddings"),
        mem_mb=dag.memory("embeddings"),
        runtime=dag.minutes("embeddings"),
    params:
        version=MODEL_STAGES_VERSION,
    shell:
        "circles-job embeddings {wildcards.name} --log {log}"

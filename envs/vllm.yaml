# For `--sdm conda`: jobs that run vLLM, which pins its own torch and transformers.
channels: [conda-forge]
dependencies:
  - python=3.11
  - pip
  - pip:
      - vllm>=0.32
      - filelock>=3.20
      - huggingface-hub>=1.5
      - jinja2>=3.1.6
      - pillow>=12
      - pillow-heif>=1.9
      - pydantic>=2.13
      - pyyaml>=6.0.3
      - tqdm>=4.67

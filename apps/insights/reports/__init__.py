"""What the pages, their charts and the REST API show. Field names are public: rename none."""

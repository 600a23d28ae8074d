package cli

// pageSize keeps a page of the largest records, scan reports, well inside gRPC's message limit.
const pageSize = 500

// allPages gathers the clusters of every page of a list.
func allPages[Item any, Page interface {
	GetClusters() []Item
	GetNextPageToken() string
}](fetch func(pageToken string) (Page, error)) ([]Item, error) {
	var items []Item
	for token := ""; ; {
		page, err := fetch(token)
		if err != nil {
			return nil, err
		}
		items = append(items, page.GetClusters()...)
		if token = page.GetNextPageToken(); token == "" {
			return items, nil
		}
	}
}

-- Generate a million sales, and the stores, products and customers they refer to
CREATE SCHEMA demo;
CREATE TABLE demo.stores DISTRIBUTED REPLICATED AS
SELECT n AS store_id, 'Store ' || n AS name, split_part('north,south,east,west', ',', n % 4 + 1) AS region
FROM generate_series(1, 50) n;
CREATE TABLE demo.products DISTRIBUTED REPLICATED AS
SELECT n AS product_id, 'Product ' || n AS name,
       split_part('garden,kitchen,office,outdoor,tools,toys', ',', n % 6 + 1) AS category,
       (2 + n * 37 % 9800 / 100.0)::numeric(8, 2) AS price
FROM generate_series(1, 1000) n;
CREATE TABLE demo.customers DISTRIBUTED BY (customer_id) AS
SELECT n AS customer_id, split_part('consumer,business,public', ',', n % 3 + 1) AS segment
FROM generate_series(1, 50000) n;
CREATE TABLE demo.sales DISTRIBUTED BY (customer_id) CLUSTER BY (sold_on) AS
SELECT n AS sale_id, date '2024-01-01' + floor(random() * 731)::int AS sold_on,
       1 + floor(random() * 50)::int AS store_id, 1 + floor(random() ^ 2 * 1000)::int AS product_id,
       1 + floor(random() * 50000)::int AS customer_id, 1 + floor(random() * 5)::int AS quantity
FROM generate_series(1, 1000000) n;

-- Revenue by region
SELECT st.region, sum(s.quantity * p.price) AS revenue
FROM demo.sales s JOIN demo.stores st USING (store_id) JOIN demo.products p USING (product_id)
GROUP BY 1 ORDER BY 2 DESC;

-- The best categories in December 2025
SELECT p.category, sum(s.quantity) AS units
FROM demo.sales s JOIN demo.products p USING (product_id)
WHERE s.sold_on >= date '2025-12-01'
GROUP BY 1 ORDER BY 2 DESC LIMIT 3;

-- Customers who bought in 2025, by segment
SELECT c.segment, count(*) AS customers
FROM demo.customers c
WHERE EXISTS (SELECT 1 FROM demo.sales s WHERE s.customer_id = c.customer_id AND s.sold_on >= date '2025-01-01')
GROUP BY 1 ORDER BY 1;

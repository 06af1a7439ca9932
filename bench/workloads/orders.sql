-- Fills, indexes, joins and sorts a table in memory.
CREATE TABLE orders(id INTEGER PRIMARY KEY, customer INTEGER, amount REAL, note TEXT);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 700000)
INSERT INTO orders
SELECT i, i * 7919 % 50021, i * 104729 % 9973 / 100.0, printf('order %x', i * 2654435761 % 1000003)
FROM n;
CREATE INDEX by_customer ON orders(customer);
CREATE INDEX by_note ON orders(note);
SELECT customer, sum(amount) FROM orders GROUP BY customer ORDER BY 2 DESC LIMIT 3;
SELECT count(*) FROM orders a JOIN orders b ON b.id = a.customer WHERE a.note LIKE '%a%';
SELECT count(DISTINCT substr(note, 7, 4)) FROM orders;

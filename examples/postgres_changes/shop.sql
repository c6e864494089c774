CREATE TABLE products (
    sku text PRIMARY KEY,
    name text NOT NULL,
    price numeric(10, 2) NOT NULL
);
INSERT INTO products VALUES ('tea', 'Green tea', 4.50), ('pot', 'Teapot', 24.00);
